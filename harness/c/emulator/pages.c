#include "pages.h"

#include "host.h"
#include "sgx.h"

struct secs enclave;
static uint8_t* epcm;

bool pages_create(void) {
    epcm = host_map(0, enclave.size / PAGE, PROT_READ | PROT_WRITE, 0);
    return epcm != NULL;
}

bool in_enclave(uint64_t address, uint64_t size) {
    return epcm && size <= enclave.size && address - enclave.baseaddr <= enclave.size - size;
}

uint8_t* page_entry(uint64_t address) {
    return &epcm[(address - enclave.baseaddr) / PAGE];
}

static int host_protection(uint8_t entry) {
    if (entry & PAGE_TCS)
        return PROT_READ | PROT_WRITE;
    if (entry & PAGE_TRIM)
        return PROT_NONE;
    /* SECINFO's R, W and X are PROT_READ, PROT_WRITE and PROT_EXEC. We decode faulting code. */
    return (entry & PAGE_RWX) | (entry & PROT_EXEC ? PROT_READ : 0);
}

/* Brings the host's protections in line with the page map, one call for each run of pages. */
void pages_protect(uint64_t address, uint64_t size) {
    for (uint64_t end = address + size, next; address < end; address = next) {
        int protection = host_protection(*page_entry(address));
        for (next = address + PAGE; next < end; next += PAGE)
            if (host_protection(*page_entry(next)) != protection)
                break;
        if (host_call(SYS_mprotect, address, next - address, protection, 0, 0) < 0)
            die("the enclave's pages are too scattered for this host's limit on mappings; "
                "raise the sysctl vm.max_map_count, or turn sgx.edmm_enable off");
    }
}
