#include "traps.h"

#include "counters.h"
#include "enclu.h"
#include "fastpath.h"
#include "filter.h"
#include "gramine.h"
#include "host.h"
#include "owners.h"
#include "pages.h"
#include "paging.h"
#include "profile.h"
#include "record.h"
#include "sgx.h"
#include "signals.h"
#include "threads.h"
#include "timer.h"
#include "transitions.h"

#define SYSCALL_LENGTH 2
#define TRAP_OVER_ITS_USER_TIME 6 /* the rest is booked to the kernel */

static bool timing_traps;

/* IN, OUT, INS and OUTS raise #GP on the host but #UD in an enclave. */
static bool is_port_instruction(const uint8_t* code) {
    static const uint8_t PREFIXES[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3};
    while (memchr(PREFIXES, *code, sizeof(PREFIXES)) || (*code & 0xf0) == 0x40)
        code++;
    return (*code & 0xfc) == 0x6c || (*code & 0xf4) == 0xe4;
}

/* ENCLU is undefined on a CPU without SGX, and faults on ordinary memory on a CPU that has it. */
static bool at_enclu(int signal, const ucontext_t* context) {
    const uint8_t* code = (const uint8_t*)REG(context, RIP);
    bool fetch_failed = REG(context, TRAPNO) == VECTOR_PF && REG(context, ERR) & 16;
    return (signal == SIGILL || (signal == SIGSEGV && !fetch_failed)) && code[0] == 0x0f &&
           code[1] == 0x01 && code[2] == 0xd7;
}

static uint64_t* fault_cause(int vector, const ucontext_t* context) {
    uint64_t address = REG(context, CR2);
    bool missing = vector == VECTOR_PF && in_enclave(address, 1) && !*page_entry(address);
    return missing && counters->edmm_added ? &counters->aex_edmm : &counters->aex_fault;
}

static void on_exception(int signal, siginfo_t* info, ucontext_t* context) {
    int vector = REG(context, TRAPNO);
    if (signal == SIGSEGV && vector == VECTOR_PF && paging_fault((uint64_t)info->si_addr, context))
        return;
    if (signal == SIGILL && fastpath_contains(REG(context, RIP))) {
        fastpath_finish(context);
        return;
    }
    if (at_enclu(signal, context)) {
        if (enclu(context))
            return;
        signal = SIGSEGV, vector = VECTOR_GP;
    } else if (signal == SIGILL && gramine_cpuid_site(context)) {
        return;
    }
    struct thread* thread = thread_inside();
    if (thread) {
        if (vector == VECTOR_GP && is_port_instruction((const uint8_t*)REG(context, RIP)))
            signal = SIGILL, vector = VECTOR_UD;
        aex(context, thread, vector, fault_cause(vector, context));
    }
    signals_pass_to_loader(signal, info, context);
}

static void on_system_call(siginfo_t* info, ucontext_t* context) {
    struct thread* thread = thread_inside();
    if (REG(context, RIP) >= ENCLAVE_LIMIT || !thread) {
        REG(context, RAX) = filter_handle(info->si_syscall, context);
        return;
    }
    REG(context, RIP) -= SYSCALL_LENGTH; /* SYSCALL is undefined in an enclave */
    aex(context, thread, VECTOR_UD, &counters->aex_syscall);
    signals_pass_to_loader(SIGILL, info, context);
}

static void on_interrupt(int signal, siginfo_t* info, ucontext_t* context) {
    if (fastpath_contains(REG(context, RIP)))
        fastpath_finish(context);
    struct thread* thread = thread_inside();
    if (thread)
        aex(context, thread, -1, &counters->aex_signal);
    signals_pass_to_loader(signal, info, context);
}

static void on_tick(const siginfo_t* info, ucontext_t* context) {
    uint64_t began = trap_began(), interrupts = 1 + info->si_overrun;
    record_tick(context, fastpath_contains(REG(context, RIP)));
    if (thread_inside() && profile.real_interrupts && !fastpath_contains(REG(context, RIP))) {
        aex(context, thread_inside(), -1, &counters->aex_timer);
    } else if (thread_inside() && profile.timer_hz) {
        aex_modelled(&counters->aex_timer, interrupts);
        pay(CHARGE_TRANSITION, began, interrupts * profile.aex);
    }
}

static void on_signal(int signal, siginfo_t* info, void* context) {
    bool from_kernel = info->si_code > 0;
    if (!timing_traps)
        count(&counters->own_ticks, trap_ticks / TRAP_OVER_ITS_USER_TIME);
    if (timing_traps && signal == SIGILL)
        REG((ucontext_t*)context, RIP) += 2;
    else if (signal == TIMER_SIGNAL && info->si_code == SI_TIMER)
        on_tick(info, context);
    else if (signal == SIGSYS && from_kernel)
        on_system_call(info, context);
    else if (signal_is_synchronous(signal) && from_kernel)
        on_exception(signal, info, context);
    else
        on_interrupt(signal, info, context);
}

static void time_traps(void) {
    timing_traps = true;
    trap_ticks = UINT64_MAX;
    for (int attempt = 0; attempt < 16; attempt++) {
        uint64_t before = ticks();
        __asm__ volatile("ud2" ::: "memory");
        uint64_t taken = ticks() - before;
        trap_ticks = MIN(trap_ticks, taken);
    }
    timing_traps = false;
}

void traps_start(void) {
    signals_start(on_signal);
    time_traps();
}
