#include "epc.h"

#include "counters.h"
#include "host.h"
#include "pages.h"
#include "profile.h"
#include "sgx.h"

#define MAX_RESIDENT 24576
#define TOUCH_GRANULE (16 * PAGE) /* Gramine zeroes what it allocates, so first touch is dense */

static uint64_t start, end, granule;
static uint8_t* states;
static uint32_t queue[MAX_RESIDENT];
static uint64_t capacity; /* It counts granules, and is 0 when the whole enclave fits. */
static uint64_t arrivals, last_arrival;
static int busy;

static uint64_t granule_size(uint64_t index) {
    return MIN(granule, end - start - index * granule);
}

static bool protect(uint64_t index, int protection) {
    uint64_t address = start + index * granule;
    return host_call(SYS_mprotect, address, granule_size(index), protection, 0, 0) == 0;
}

enum page_state epc_state(uint64_t address) {
    return address < start || address >= end ? RESIDENT : states[(address - start) / granule];
}

void epc_start(uint64_t heap_start, uint64_t heap_end) {
    bool paging = profile.epc_bytes && heap_end - heap_start > profile.epc_bytes;
    if (heap_start == heap_end || !(paging || profile.first_touch))
        return;
    start = heap_start, end = heap_end, granule = TOUCH_GRANULE;
    if (paging) {
        for (granule = PAGE; profile.epc_bytes / granule > MAX_RESIDENT;)
            granule *= 2;
        capacity = profile.epc_bytes / granule;
    }
    states = host_map(0, (end - start) / granule + 1, PROT_READ | PROT_WRITE, 0);
    if (!states || host_call(SYS_mprotect, start, end - start, PROT_NONE, 0, 0) < 0)
        die("cannot set up its model of the EPC; choose a smaller sgx.enclave_size");
}

static void stop_modelling(void) {
    counters->warn_mapping_limit = 1;
    host_call(SYS_mprotect, start, end - start, *page_entry(start) & PAGE_RWX, 0, 0);
    memset(states, RESIDENT, (end - start) / granule + 1);
}

static void admit(uint64_t index) {
    bool done = true;
    if (capacity) {
        uint32_t* oldest = &queue[arrivals % capacity];
        if (arrivals++ >= capacity) {
            states[*oldest] = EVICTED;
            done = protect(*oldest, PROT_NONE);
        }
        *oldest = index;
    }
    states[index] = RESIDENT;
    if (!done || !protect(index, *page_entry(start) & PAGE_RWX))
        stop_modelling();
}

bool epc_covers(uint64_t address) {
    return address >= start && address < end;
}

struct epc_arrival epc_bring_in(uint64_t address) {
    uint64_t index = (address - start) / granule;
    lock(&busy);
    enum page_state was = states[index];
    /* A scan goes on to every page of the granule; a random access needs only the one. */
    bool whole = was == UNTOUCHED || index == last_arrival + 1 || index + 1 == last_arrival;
    if (was != RESIDENT) {
        last_arrival = index;
        admit(index);
    }
    unlock(&busy);

    uint64_t pages = whole ? granule_size(index) / PAGE : 1;
    if (was == UNTOUCHED) /* Take the host's page faults now, inside the price. */
        host_call(SYS_madvise, start + index * granule, pages * PAGE, MADVISE_POPULATE_WRITE, 0, 0);
    /* An enclave larger than the EPC was swapped out while it was built, so even then it pages. */
    return (struct epc_arrival){.was = was, .pages = pages, .swapped = capacity != 0};
}
