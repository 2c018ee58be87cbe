#include "fastpath.h"

#include "counters.h"
#include "host.h"
#include "layout.h"
#include "pages.h"
#include "profile.h"
#include "sgx.h"
#include "stubs.h"
#include "threads.h"
#include "transitions.h"

#define SHARED(type, field, offset) _Static_assert(offsetof(struct type, field) == (offset), #field)
SHARED(thread, gs, THREAD_GS);
SHARED(thread, fs, THREAD_FS);
SHARED(thread, host_gs, THREAD_HOST_GS);
SHARED(thread, host_fs, THREAD_HOST_FS);
SHARED(thread, aep, THREAD_AEP);
SHARED(thread, return_address, THREAD_RETURN);
SHARED(thread, entry, THREAD_ENTRY);
SHARED(thread, gpr, THREAD_GPR);
SHARED(thread, cssa, THREAD_CSSA);
SHARED(thread, fast, THREAD_FAST);
SHARED(thread, surcharge, THREAD_SURCHARGE);
SHARED(thread, result, THREAD_RESULT);
SHARED(gprsgx, ursp, GPR_URSP);
SHARED(gprsgx, urbp, GPR_URBP);
SHARED(counters, ocalls, COUNTER_OCALLS);
SHARED(counters, eenter, COUNTER_EENTER);
SHARED(counters, own_ticks, COUNTER_OWN_TICKS);
SHARED(profile, transition, 0);

/* mov $leaf, %rax; enclu */
#define SITE_SIZE 10
#define SITE(leaf) {0x48, 0xc7, 0xc0, leaf, 0, 0, 0, 0x0f, 0x01, 0xd7}

static uint64_t eenter_return;

/* Ten bytes hold no 64-bit jump, so jump through a pointer kept within 2 GB of the site. */
static bool redirect(uint8_t* site, const void* stub) {
    for (int64_t step = -7; step <= 7; step++) {
        int64_t address = ((int64_t)site & -PAGE) + step * (1L << 28);
        const void** pointer = NULL;
        if (address > (int64_t)(enclave.baseaddr + enclave.size + (1L << 24)))
            pointer = host_map(address, PAGE, PROT_READ | PROT_WRITE, MAP_FIXED_NOREPLACE);
        if (pointer) {
            uint8_t jump[6] = {0xff, 0x25};
            int32_t distance = address - (int64_t)(site + sizeof(jump));
            memcpy(jump + 2, &distance, sizeof(distance));
            *pointer = stub;
            patch_code(site, jump, sizeof(jump));
            return true;
        }
    }
    return false;
}

void fastpath_patch_loader(uint8_t* code, size_t size) {
    static const uint8_t pattern[] = SITE(EENTER);
    uint8_t* site = memmem(code, size, pattern, SITE_SIZE);
    /* The stub knows one return address, so a loader with two sites is not one that we know. */
    if (!profile.always_trap && site &&
        !memmem(site + 1, code + size - site - 1, pattern, SITE_SIZE) &&
        redirect(site, fast_eenter))
        eenter_return = (uint64_t)site + SITE_SIZE;
}

/* Runs after the measurement is checked. Only code that cannot be written to is patched. */
void fastpath_patch_enclave(void) {
    static const uint8_t pattern[] = SITE(EEXIT);
    const uint8_t code = PAGE_VALID | PROT_READ | PROT_EXEC;
    uint64_t address = enclave.baseaddr + enclave.size;
    int patched = 0;
    /* Gramine puts its measured pages at the top, and the map of a 1 TB enclave is long. */
    for (uint64_t left = counters->pages_measured; eenter_return && left; left--) {
        address -= PAGE;
        if (*page_entry(address) != code)
            continue;
        bool continues = in_enclave(address + PAGE, PAGE) && *page_entry(address + PAGE) == code;
        uint8_t* end = (uint8_t*)address + PAGE + (continues ? SITE_SIZE - 1 : 0);
        for (uint8_t* site = (uint8_t*)address;
             (site = memmem(site, end - site, pattern, SITE_SIZE)); site += SITE_SIZE)
            patched += redirect(site, fast_eexit);
    }
    counters->trapping = !patched;
}

bool fastpath_contains(uint64_t rip) {
    return rip >= (uint64_t)fast_eenter && rip < (uint64_t)fast_end;
}

/* Completes the transition that a signal interrupted; on hardware it is one instruction. */
void fastpath_finish(ucontext_t* context) {
    const char* rip = (const char*)REG(context, RIP);
    const struct thread* thread = (const void*)REG(context, R11);
    if (rip < fast_eenter_counted) {
        if (!eenter(context, eenter_return))
            die("EENTER was given a TCS that cannot be entered");
    } else if (rip < fast_eexit) {
        REG(context, RDX) = REG(context, R8);
        eenter_finish(context, thread);
    } else if (rip < fast_eexit_counted) {
        eexit(context, thread_inside());
    } else {
        eexit_finish(context, thread);
    }
}
