#include "edmm.h"

#include "counters.h"
#include "host.h"
#include "owners.h"
#include "pages.h"
#include "profile.h"
#include "record.h"
#include "sgx.h"
#include "transitions.h"

static uint64_t pages_held;

/* Returns 0 if all pages of the range exist and have the flags `needed`, or else an error. */
static long check_range(uint64_t offset, uint64_t length, uint8_t needed) {
    uint64_t start = enclave.baseaddr + offset;
    if (!profile.edmm)
        return -ENODEV;
    if (!length || (offset | length) % PAGE || !in_enclave(start, length))
        return -EINVAL;
    for (uint64_t address = start; address < start + length; address += PAGE)
        if ((*page_entry(address) & needed) != needed)
            return -EFAULT;
    return 0;
}

static long change_range(uint64_t offset, uint64_t length, uint8_t keep, uint8_t add) {
    long problem = check_range(offset, length, PAGE_VALID);
    if (problem)
        return problem;
    uint64_t start = enclave.baseaddr + offset;
    for (uint64_t address = start; address < start + length; address += PAGE)
        *page_entry(address) = (*page_entry(address) & keep) | add | PAGE_CHANGED;
    pages_protect(start, length);
    return 0;
}

long edmm_restrict_permissions(struct sgx_enclave_restrict_permissions* request) {
    long result = change_range(request->offset, request->length,
                               ~PAGE_RWX | request->permissions, 0);
    request->count = result ? 0 : request->length;
    return result;
}

long edmm_modify_types(struct sgx_enclave_modify_types* request) {
    if (request->page_type != PT_TCS && request->page_type != PT_TRIM)
        return -EINVAL;
    long result = change_range(request->offset, request->length, PAGE_VALID,
                               request->page_type == PT_TCS ? PAGE_TCS : PAGE_TRIM);
    request->count = result ? 0 : request->length;
    return result;
}

long edmm_remove_pages(struct sgx_enclave_remove_pages* request) {
    long problem = check_range(request->offset, request->length, PAGE_VALID | PAGE_TRIM);
    if (problem)
        return problem;
    uint64_t start = enclave.baseaddr + request->offset;
    host_call(SYS_madvise, start, request->length, MADV_DONTNEED, 0, 0);
    memset(page_entry(start), 0, request->length / PAGE);
    count(&pages_held, -(request->length / PAGE));
    request->count = request->length;
    return 0;
}

/* On hardware the first access to a missing page faults, and the driver answers with EAUG. */
static void eaug(uint64_t address) {
    *page_entry(address) = PAGE_VALID | PROT_READ | PROT_WRITE;
    pages_protect(address, PAGE);
    if (profile.edmm_add) /* Take the host's page fault now, inside the price. */
        host_call(SYS_madvise, address, PAGE, MADVISE_POPULATE_WRITE, 0, 0);
    aex_modelled(&counters->aex_edmm, 1);
    count(&counters->edmm_added, 1);
    count(&pages_held, 1);
    if (profile.epc_bytes && pages_held * PAGE > profile.epc_bytes)
        counters->warn_edmm_paging = 1;
}

static bool operands_valid(const ucontext_t* context) {
    return profile.edmm && in_enclave(REG(context, RBX), 64) && REG(context, RCX) % PAGE == 0 &&
           in_enclave(REG(context, RCX), PAGE);
}

/* The enclave accepts every changed page, so the whole price of a change is paid here. */
bool eaccept(ucontext_t* context) {
    uint64_t began = trap_began(), address = REG(context, RCX);
    if (!operands_valid(context))
        return false;
    bool pending = *(const uint64_t*)REG(context, RBX) & SECINFO_PENDING;
    uint8_t* entry = page_entry(address);
    REG(context, RAX) = 0;
    if (pending && !*entry) {
        eaug(address);
        record_interrupt(context);
        pay(CHARGE_PAGING, began, profile.edmm_add);
    } else if (!pending && *entry & PAGE_CHANGED) {
        *entry &= ~PAGE_CHANGED;
        count(&counters->edmm_changed, 1);
        record_interrupt(context);
        pay(CHARGE_PAGING, began, profile.edmm_change);
    } else {
        REG(context, RAX) = SGX_PAGE_ATTRIBUTES_MISMATCH;
    }
    return true;
}

bool emodpe(ucontext_t* context) {
    uint64_t address = REG(context, RCX);
    if (!operands_valid(context) || !(*page_entry(address) & PAGE_VALID))
        return false;
    uint8_t gained = *(const uint64_t*)REG(context, RBX) & SECINFO_RWX & ~*page_entry(address);
    if (gained) {
        *page_entry(address) |= gained;
        pages_protect(address, PAGE);
    }
    return true;
}
