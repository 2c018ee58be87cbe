#include "peek.h"

#include <fcntl.h>

#include "../tools/stacks/stacks.h"
#include "epc.h"
#include "host.h"
#include "pages.h"
#include "sgx.h"

static int memory_fd;

void peek_start(void) {
    memory_fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
}

/* Pages outside the EPC are read past their protection, so that looking brings none back. */
bool peek(uint64_t address, void* buffer, size_t size) {
    if (!size || !in_enclave(address, size))
        return false;
    bool resident = true;
    for (uint64_t page = address & -PAGE; page < address + size; page += PAGE) {
        enum page_state state = epc_state(page);
        if ((*page_entry(page) & (PROT_READ | PAGE_TRIM)) != PROT_READ || state == UNTOUCHED)
            return false;
        resident &= state == RESIDENT;
    }
    if (!resident)
        return host_call(SYS_pread64, memory_fd, (long)buffer, size, address, 0) == (long)size;
    if (size == 8)
        memcpy(buffer, (const void*)address, 8);
    else
        memcpy(buffer, (const void*)address, size);
    return true;
}
