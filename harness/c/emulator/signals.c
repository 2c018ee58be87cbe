#include "signals.h"

#include "host.h"
#include "sgx.h"
#include "timer.h"

#define BIT(signal) (1UL << ((signal) - 1))
#define FLAG_RESTORER 0x04000000
#define RPC_SIGNAL_STACK (16 * PAGE)

/* We need these whatever the loader wants, in every thread and even inside our own handlers. */
#define ESSENTIAL (BIT(SIGILL) | BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGSYS))
#define DEFERRED (BIT(SIGTERM) | BIT(SIGCONT) | BIT(SIGUSR1) | BIT(SIGUSR2) | BIT(TIMER_SIGNAL))

static struct kernel_sigaction wanted[32];
static signal_handler* on_signal;

void return_from_signal(void);
__asm__(".text; .type return_from_signal, @function; return_from_signal: mov $15, %eax; syscall");

bool signal_is_synchronous(int signal) {
    return BIT(signal) & (ESSENTIAL | BIT(SIGFPE) | BIT(SIGTRAP));
}

static bool is_function(const struct kernel_sigaction* action) {
    return (uintptr_t)action->handler > (uintptr_t)SIG_IGN;
}

static long set_action(int signal, const struct kernel_sigaction* action) {
    return host_call(SYS_rt_sigaction, signal, (long)action, 0, sizeof(action->mask), 0);
}

void signals_pass_to_loader(int signal, siginfo_t* info, ucontext_t* context) {
    if (is_function(&wanted[signal])) {
        wanted[signal].handler(signal, info, context);
    } else {
        set_action(signal, &(struct kernel_sigaction){0});
        host_call(SYS_tkill, host_call(SYS_gettid, 0, 0, 0, 0, 0), signal, 0, 0, 0);
    }
}

static long intercept(int signal, uint64_t flags, uint64_t mask) {
    flags |= SA_SIGINFO | SA_ONSTACK | FLAG_RESTORER | (BIT(signal) & ESSENTIAL ? SA_NODEFER : 0);
    mask = (mask | DEFERRED) & ~ESSENTIAL;
    return set_action(signal,
                      &(struct kernel_sigaction){on_signal, flags, return_from_signal, mask});
}

long signals_sigaction(int signal, const struct kernel_sigaction* action,
                       struct kernel_sigaction* previous) {
    if (signal < 1)
        return -EINVAL;
    struct kernel_sigaction before = wanted[signal];
    long result = 0;
    if (action) {
        wanted[signal] = *action;
        if (is_function(action))
            result = intercept(signal, action->flags, action->mask);
        else if (!(BIT(signal) & (ESSENTIAL | BIT(TIMER_SIGNAL))))
            result = set_action(signal, action);
    }
    if (previous)
        *previous = before;
    return result;
}

/* Exitless threads block every signal and have 8 KB of stack, yet they call the driver. */
long signals_set_mask(ucontext_t* context, int how, const uint64_t* mask, uint64_t* previous) {
    uint64_t* current = (uint64_t*)&context->uc_sigmask;
    uint64_t before = *current;
    if (mask)
        *current = (*mask | (how == SIG_BLOCK ? before : 0)) & ~ESSENTIAL;
    if (previous)
        *previous = before;
    if (how == SIG_SETMASK && !context->uc_stack.ss_size) {
        void* stack = host_map(0, RPC_SIGNAL_STACK, PROT_READ | PROT_WRITE, 0);
        if (stack)
            context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = RPC_SIGNAL_STACK};
    }
    return 0;
}

void signals_start(signal_handler* handler) {
    on_signal = handler;
    uint64_t ours = ESSENTIAL | BIT(TIMER_SIGNAL);
    for (int signal = 1; signal < (int)COUNT_OF(wanted); signal++)
        if (BIT(signal) & ours)
            intercept(signal, SA_RESTART, 0);
    host_call(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&ours, 0, sizeof(ours), 0);
}
