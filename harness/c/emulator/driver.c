#include "driver.h"

#include <fcntl.h>

#include "counters.h"
#include "crypto.h"
#include "edmm.h"
#include "epc.h"
#include "fastpath.h"
#include "gramine.h"
#include "host.h"
#include "owners.h"
#include "pages.h"
#include "profile.h"
#include "record.h"
#include "sgx.h"
#include "sigstruct.h"

#define XFRM_KNOWN 0x602ffUL    /* x87, SSE, AVX, MPX, AVX-512, PKRU, AMX */
#define XFRM_VECTORS 0x600e4UL  /* AVX, AVX-512, AMX */
#define ADD_BATCH (4096 * PAGE) /* Signals wait during an ioctl, so long ones return early. */
#define RECORDED_BATCH 256      /* Other processes must hear often of the pages we add. */

static long device = -1;
static struct sha256 measurement;
static uint64_t overpaid, created_at_ns;
static uint64_t heap_start, heap_end; /* This is the last run of pages added unmeasured. */

long driver_open(void) {
    return device = host_call(SYS_open, (long)"/dev/null", O_RDWR | O_CLOEXEC, 0, 0, 0);
}

bool driver_owns(long fd) {
    return device >= 0 && (int)fd == device;
}

/* The first mapping reserves the range. Later ones only repeat what the page map says. */
long driver_mmap(uint64_t address, uint64_t size, long flags) {
    if (in_enclave(address, size))
        return address;
    flags &= MAP_FIXED | MAP_FIXED_NOREPLACE;
    if (!host_map(address, size, PROT_NONE, flags))
        return -ENOMEM;
    /* Pieces of a mapping can only merge again if it was written to before it was split. */
    host_call(SYS_mprotect, address, PAGE, PROT_READ | PROT_WRITE, 0, 0);
    *(volatile char*)address = 0;
    host_call(SYS_mprotect, address, PAGE, PROT_NONE, 0, 0);
    return address;
}

static void measure_record(const char name[8], uint64_t first, uint64_t second) {
    uint64_t record[8] = {0, first, second};
    memcpy(record, name, 8);
    sha256_add(&measurement, record, sizeof(record));
}

static long ecreate(const struct sgx_enclave_create* request) {
    const struct secs* secs = (const void*)request->src;
    if (enclave.size || secs->size < 2 * PAGE || secs->size & (secs->size - 1) ||
        secs->baseaddr & (secs->size - 1) || secs->baseaddr + secs->size > ENCLAVE_LIMIT)
        return -EINVAL;
    enclave = *secs;
    /* Gramine asks for all that CPUID shows, though the kernel may have left some of it off. */
    enclave.attributes.xfrm &= host_xcr0();
    if (!pages_create())
        return -ENOMEM;
    created_at_ns = user_ns();
    profile_start_clock();
    record_loader(CHARGE_MANIFEST);
    sha256_start(&measurement);
    /* The record has a 32-bit frame size, and then the 64-bit size without padding. */
    measure_record("ECREATE", secs->ssaframesize | secs->size << 32, secs->size >> 32);
    return 0;
}

static void eadd(uint64_t offset, const uint8_t* source, uint64_t secinfo, bool measured) {
    static const uint8_t zeros[PAGE];
    uint64_t address = enclave.baseaddr + offset;
    if (memcmp(source, zeros, PAGE))
        memcpy((void*)address, source, PAGE);
    bool tcs = SECINFO_TYPE(secinfo) == PT_TCS;
    *page_entry(address) = PAGE_VALID | (tcs ? PAGE_TCS : secinfo & SECINFO_RWX);
    measure_record("EADD\0\0\0", offset, secinfo);
    for (uint64_t chunk = 0; measured && chunk < PAGE; chunk += 256) {
        measure_record("EEXTEND", offset + chunk, 0);
        sha256_add(&measurement, source + chunk, 256);
    }
}

static long add_pages(struct sgx_enclave_add_pages* request) {
    uint64_t began = trap_began(), start = enclave.baseaddr + request->offset;
    if (!in_enclave(start, request->length) || (start | request->length) % PAGE ||
        enclave.attributes.flags & ATTRIBUTE_INIT)
        return -EINVAL;
    uint64_t size = MIN(request->length, recording ? RECORDED_BATCH * PAGE : ADD_BATCH);
    uint64_t pages = size / PAGE;
    bool measured = request->flags & SGX_PAGE_MEASURE;
    if (host_call(SYS_mprotect, start, size, PROT_READ | PROT_WRITE, 0, 0) < 0)
        return -ENOMEM;
    for (uint64_t done = 0; done < size; done += PAGE)
        eadd(request->offset + done, (const uint8_t*)request->src + done,
             *(const uint64_t*)request->secinfo, measured);
    pages_protect(start, size);
    if (!measured) {
        heap_start = start == heap_end ? heap_start : start;
        heap_end = start + size;
    }
    count(&counters->pages_added, pages);
    count(&counters->pages_measured, measured ? pages : 0);
    uint64_t room = profile.epc_bytes ? profile.epc_bytes / PAGE : UINT64_MAX;
    uint64_t evicted = MIN(pages, counters->pages_added - MIN(room, counters->pages_added));
    count(&counters->pages_evicted, evicted);
    /* Hashing in software can take longer than the price; the pages that follow make up for it. */
    uint64_t due = began + pages * (profile.add_page + (measured ? profile.measure_page : 0));
    due += evicted * profile.evict_page - overpaid;
    uint64_t finished = ticks();
    overpaid = finished > due ? finished - due : 0;
    wait_until(due);
    record_loader(CHARGE_BUILDING);
    request->count = size;
    return 0;
}

static long einit(const struct sgx_enclave_init* request) {
    const struct sigstruct* sigstruct = (const void*)request->sigstruct;
    if (!enclave.size || enclave.attributes.flags & ATTRIBUTE_INIT)
        return -EINVAL;
    struct sha256 hash = measurement;
    sha256_finish(&hash, enclave.mrenclave);
    const char* problem = sigstruct_problem(sigstruct, &enclave);
    if (!problem && gramine_wants_epid())
        problem = "EPID attestation is not emulated; set sgx.remote_attestation = \"dcap\"";
    if (problem) {
        say(problem);
        return -EPERM;
    }
    sha256_start(&hash);
    sha256_add(&hash, sigstruct->modulus, RSA_BYTES);
    sha256_finish(&hash, enclave.mrsigner);
    enclave.isvprodid = sigstruct->isvprodid;
    enclave.isvsvn = sigstruct->isvsvn;
    enclave.attributes.flags |= ATTRIBUTE_INIT;

    /* Only the kernel can switch features off, and Gramine sizes its XSAVE buffers by XFRM. */
    uint64_t features = host_xcr0() & XFRM_KNOWN;
    counters->warn_cpu_features = (features & ~enclave.attributes.xfrm & XFRM_VECTORS) != 0;
    enclave.attributes.xfrm = features;

    fastpath_patch_enclave();
    epc_start(heap_start, heap_end);
    record_loader(CHARGE_BUILDING);
    /* All of the building was ours, with its copying and hashing. */
    counters->own_ticks = (user_ns() - created_at_ns) / 1000 * tsc_khz / 1000;
    return 0;
}

long driver_ioctl(unsigned request, void* argument) {
    switch (request) {
        case SGX_IOC_ENCLAVE_CREATE: return ecreate(argument);
        case SGX_IOC_ENCLAVE_ADD_PAGES: return add_pages(argument);
        case SGX_IOC_ENCLAVE_INIT: return einit(argument);
        case SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS: return edmm_restrict_permissions(argument);
        case SGX_IOC_ENCLAVE_MODIFY_TYPES: return edmm_modify_types(argument);
        case SGX_IOC_ENCLAVE_REMOVE_PAGES: return edmm_remove_pages(argument);
        default: return -ENOTTY;
    }
}

/* At exit the driver takes back the pages, one EREMOVE each. */
void driver_release(void) {
    record_process_ends();
    for (uint64_t left = counters->pages_added, due = ticks(), pages; left; left -= pages) {
        pages = recording ? MIN(left, RECORDED_BATCH) : left;
        wait_until(due += pages * profile.remove_page);
        record_loader(CHARGE_BUILDING);
    }
}
