#include "gramine.h"

#include <cpuid.h>
#include <link.h>

#include "counters.h"
#include "host.h"
#include "pages.h"
#include "profile.h"
#include "sgx.h"
#include "threads.h"

#define LEAF_SGX 0x12
#define LEAF_TSC_RATE 0x15
#define LEAF_POWER 0x80000007
#define INVARIANT_TSC (1U << 8)

static uint8_t* code;
static size_t code_size;
static uint8_t* sgx_cpuid_site;

static int find_code(struct dl_phdr_info* program, size_t size, void* unused) {
    (void)size, (void)unused;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr)* segment = &program->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            code = (uint8_t*)(program->dlpi_addr + segment->p_vaddr);
            code_size = segment->p_filesz;
        }
    }
    return 1; /* the main program comes first */
}

/* The loader is started as "loader LIBPAL init|child ...", and has an ENCLU in its code. */
bool gramine_is_loader(int argc, char** argv) {
    if (argc < 4 || (strcmp(argv[2], "init") && strcmp(argv[2], "child")) ||
        !strstr(argv[1], "libpal"))
        return false;
    dl_iterate_phdr(find_code, NULL);
    return code && memmem(code, code_size, "\x0f\x01\xd7", 3);
}

uint8_t* gramine_code(size_t* size) {
    *size = code_size;
    return code;
}

/*
 * Before using EDMM the loader asks CPUID for leaf 0x12. Two bytes alone could be part of any
 * instruction, so we take only a CPUID that closely follows "mov $0x12, %eax", and make it trap.
 */
void gramine_trap_cpuid(void) {
    static const uint8_t load_leaf[] = {0xb8, LEAF_SGX, 0, 0, 0};
    const size_t reach = 24;
    uint8_t *site = code, *end = code + code_size - reach;
    while (!sgx_cpuid_site && (site = memmem(site + 1, end - site - 1, load_leaf, 5)))
        sgx_cpuid_site = memmem(site, reach, "\x0f\xa2", 2);
    if (sgx_cpuid_site)
        patch_code(sgx_cpuid_site, "\x0f\x0b", 2);
}

/* `request` is the argument of OCALL_CPUID: leaf and subleaf, then the host's EAX to EDX. */
void gramine_amend_cpuid(uint32_t request[6]) {
    uint32_t* answer = request + 2;
    if (request[0] == LEAF_SGX && request[1] == 0) {
        memcpy(answer, (uint32_t[]){profile.edmm ? 3 : 1, MISC_EXINFO, 0, 40 << 8 | 31}, 16);
    } else if (request[0] == LEAF_TSC_RATE) {
        memcpy(answer, (uint32_t[]){1, 1000, tsc_khz, 0}, 16);
    } else if (request[0] == LEAF_POWER) {
        /* Without this bit Gramine makes an OCALL for every clock read, as it must on SGX1. */
        answer[3] = (answer[3] & ~INVARIANT_TSC) | (profile.fast_clock ? INVARIANT_TSC : 0);
    }
}

bool gramine_cpuid_site(ucontext_t* context) {
    if (!sgx_cpuid_site || REG(context, RIP) != (uint64_t)sgx_cpuid_site)
        return false;
    uint32_t request[6] = {REG(context, RAX), REG(context, RCX)};
    __cpuid_count(request[0], request[1], request[2], request[3], request[4], request[5]);
    gramine_amend_cpuid(request);
    REG(context, RAX) = request[2];
    REG(context, RBX) = request[3];
    REG(context, RCX) = request[4];
    REG(context, RDX) = request[5];
    REG(context, RIP) += 2;
    return true;
}

/*
 * Gramine counts an AEX with the first instruction at its AEP, "lock incq %gs:offset". Modelled
 * AEXs never pass there, so we add them to that counter ourselves.
 */
void gramine_count_aex(const struct thread* thread, uint64_t amount) {
    const uint8_t* aep = (const uint8_t*)thread->aep;
    if (memcmp(aep, "\x65\xf0\x48\xff\x04\x25", 6) && memcmp(aep, "\xf0\x65\x48\xff\x04\x25", 6))
        return;
    int32_t offset;
    memcpy(&offset, aep + 6, sizeof(offset));
    count((uint64_t*)(thread->host_gs + offset), amount);
}

/* The manifest, as normalised by gramine-sgx-sign, fills the enclave's last, read-only pages. */
bool gramine_wants_epid(void) {
    static const char REQUEST[] = "\nremote_attestation = \"epid\"";
    uint64_t end = enclave.baseaddr + enclave.size, start = end;
    while (start > enclave.baseaddr && *page_entry(start - PAGE) == (PAGE_VALID | PROT_READ))
        start -= PAGE;
    return memmem((const void*)start, end - start, REQUEST, strlen(REQUEST));
}
