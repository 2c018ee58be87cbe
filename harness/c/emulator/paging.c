#include "paging.h"

#include "counters.h"
#include "epc.h"
#include "host.h"
#include "owners.h"
#include "pages.h"
#include "profile.h"
#include "record.h"
#include "transitions.h"

static bool access_allowed(uint64_t address, const ucontext_t* context) {
    uint64_t error = REG(context, ERR);
    return *page_entry(address) & (error & 16 ? PROT_EXEC : error & 2 ? PROT_WRITE : PROT_READ);
}

bool paging_fault(uint64_t address, const ucontext_t* context) {
    if (!epc_covers(address) || !access_allowed(address, context))
        return false;
    uint64_t began = trap_began();
    struct epc_arrival arrival = epc_bring_in(address);
    if (arrival.was == RESIDENT) /* Another thread was faster. */
        return true;

    uint64_t* cause = arrival.was == UNTOUCHED ? &counters->aex_first_touch : &counters->aex_paging;
    aex_modelled(cause, arrival.pages);
    uint64_t price = profile.first_touch;
    if (arrival.swapped) {
        count(&counters->pages_swapped, arrival.pages);
        price += profile.page_swap;
    }
    record_interrupt(context);
    pay(CHARGE_PAGING, began, arrival.pages * price);
    return true;
}
