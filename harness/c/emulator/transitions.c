#include "transitions.h"

#include "counters.h"
#include "gramine.h"
#include "host.h"
#include "layout.h"
#include "owners.h"
#include "pages.h"
#include "profile.h"
#include "record.h"
#include "sgx.h"
#include "stubs.h"
#include "threads.h"
#include "timer.h"

/* An XSAVE area has Linux's description of a signal frame here, and then its header. */
#define XSAVE_SOFTWARE 464
#define XSAVE_HEADER 512

static const int GPR_ORDER[18] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                  REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                  REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP};

/* Gives the TCS to the calling thread. Returns NULL if the address is not that of a TCS. */
static struct thread* thread_bind(uint64_t tcs_address) {
    struct thread* thread = thread_of_tcs(tcs_address);
    if (thread)
        timer_start(thread);
    return thread;
}

/*
 * The ECALL is over, and another thread may take the TCS. This one may now unmap its own stack and
 * exit, so a tick must not reach it any more.
 */
static void thread_release(struct thread* thread) {
    timer_stop(thread);
    thread->fast = false;
}

static void set_segments(uint64_t fs, uint64_t gs) {
    write_fs(fs);
    write_gs(gs);
}

static void remember_host(const ucontext_t* context, struct thread* thread) {
    thread->host_fs = read_fs();
    thread->host_gs = read_gs();
    thread->aep = REG(context, RCX);
    thread->gpr->ursp = REG(context, RSP);
    thread->gpr->urbp = REG(context, RBP);
}

void eenter_finish(ucontext_t* context, const struct thread* thread) {
    set_segments(thread->fs, thread->gs);
    REG(context, RAX) = thread->cssa;
    REG(context, RCX) = thread->return_address;
    REG(context, RIP) = thread->entry;
}

/* Pays for the whole round trip, less the two traps that it takes on this path. */
bool eenter(ucontext_t* context, uint64_t return_address) {
    uint64_t began = trap_began() - trap_ticks;
    struct thread* thread = thread_bind(REG(context, RBX));
    if (!thread || thread->cssa >= thread->tcs->nssa)
        return false;
    if (thread->cpuid_request)
        gramine_amend_cpuid(thread->cpuid_request);
    thread->cpuid_request = NULL;
    remember_host(context, thread);
    thread->return_address = return_address;
    thread->result = REG(context, RDI);
    thread->fast = true;
    count(&counters->eenter, 1);
    eenter_finish(context, thread);
    wait_until(began + profile.transition + thread->surcharge);
    thread->surcharge = 0;
    thread->paid_at = ticks();
    return true;
}

void eexit_finish(ucontext_t* context, const struct thread* thread) {
    set_segments(thread->host_fs, thread->host_gs);
    REG(context, RAX) = EEXIT;
    REG(context, RCX) = thread->aep;
    REG(context, R11) = (uint64_t)thread;
    REG(context, RIP) = recording ? (uint64_t)recorded_exit : REG(context, RBX);
}

/* Like Gramine, we count only OCALLs: exits to anywhere but the instruction after EENTER. */
void eexit(ucontext_t* context, struct thread* thread) {
    if (REG(context, RBX) != thread->return_address) {
        count(&counters->ocalls[REG(context, RDI) % OCALL_KINDS], 1);
        thread->surcharge = ocall_surcharges[REG(context, RDI) % OCALL_KINDS];
        if (REG(context, RDI) == OCALL_CPUID) {
            thread->cpuid_request = (uint32_t*)REG(context, RSI);
            thread->fast = false;
        }
    } else if (!thread->cssa) {
        thread_release(thread);
    }
    eexit_finish(context, thread);
}

static const struct _fpx_sw_bytes* frame_format(const ucontext_t* context) {
    return (const void*)((const uint8_t*)context->uc_mcontext.fpregs + XSAVE_SOFTWARE);
}

static size_t xsave_size(const ucontext_t* context) {
    size_t room = enclave.ssaframesize * PAGE - sizeof(struct gprsgx) - sizeof(struct exinfo);
    return MIN(frame_format(context)->xstate_size, room);
}

static void copy_xsave(void* to, const void* from, size_t size) {
    memcpy(to, from, XSAVE_SOFTWARE);
    memcpy((uint8_t*)to + XSAVE_HEADER, (const uint8_t*)from + XSAVE_HEADER, size - XSAVE_HEADER);
}

static void record_exception(struct gprsgx* gpr, const ucontext_t* context, int vector) {
    bool memory = vector == VECTOR_PF || vector == VECTOR_GP;
    gpr->exitinfo = 0;
    if (vector < 0 || (memory && !(enclave.miscselect & MISC_EXINFO)))
        return;
    gpr->exitinfo = EXITINFO_HARDWARE_EXCEPTION | vector;
    if (memory)
        ((struct exinfo*)gpr)[-1] = (struct exinfo){
            .maddr = vector == VECTOR_PF ? REG(context, CR2) : 0, .errcd = REG(context, ERR)};
}

/* Saves the enclave's state and leaves the context at the AEP. Interrupts have no `vector`: -1. */
void aex(ucontext_t* context, struct thread* thread, int vector, uint64_t* cause) {
    record_interrupt(context);
    struct gprsgx* gpr = thread->gpr;
    greg_t* registers = context->uc_mcontext.gregs;
    for (size_t i = 0; i < COUNT_OF(GPR_ORDER); i++) {
        gpr->regs[i] = registers[GPR_ORDER[i]];
        registers[GPR_ORDER[i]] = 0;
    }
    gpr->fsbase = read_fs();
    gpr->gsbase = thread->gs;
    copy_xsave(thread_frame(thread), context->uc_mcontext.fpregs, xsave_size(context));
    record_exception(gpr, context, vector);
    thread_set_cssa(thread, thread->cssa + 1);
    count(cause, 1);

    set_segments(thread->host_fs, thread->host_gs);
    REG(context, RAX) = ERESUME;
    REG(context, RBX) = (uint64_t)thread->tcs;
    REG(context, RCX) = REG(context, RIP) = thread->aep;
    REG(context, RSP) = gpr->ursp;
    REG(context, RBP) = gpr->urbp;
}

/* Counts AEXs that the kernel would have handled unseen by the program, so no state moves. */
void aex_modelled(uint64_t* cause, uint64_t amount) {
    const struct thread* thread = thread_inside();
    if (thread) {
        count(cause, amount);
        gramine_count_aex(thread, amount);
    }
}

bool eresume(ucontext_t* context) {
    uint64_t began = trap_began();
    struct thread* thread = thread_bind(REG(context, RBX));
    if (!thread || !thread->cssa)
        return false;
    thread_set_cssa(thread, thread->cssa - 1);
    remember_host(context, thread);
    for (size_t i = 0; i < COUNT_OF(GPR_ORDER); i++)
        context->uc_mcontext.gregs[GPR_ORDER[i]] = thread->gpr->regs[i];
    uint8_t* xsave = (uint8_t*)context->uc_mcontext.fpregs;
    copy_xsave(xsave, thread_frame(thread), xsave_size(context));
    *(uint64_t*)(xsave + XSAVE_HEADER) &= frame_format(context)->xstate_bv;
    set_segments(thread->gpr->fsbase, thread->gs);
    pay(CHARGE_TRANSITION, began, profile.aex + profile.exception);
    return true;
}
