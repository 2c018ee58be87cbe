/* The loader believes that it sets its own signal handlers and masks, but ours stay in front. */
#pragma once

#include "host.h"

typedef void signal_handler(int, siginfo_t*, void*);
struct kernel_sigaction {
    signal_handler* handler;
    uint64_t flags;
    void (*restorer)(void);
    uint64_t mask;
};

/* From now on, `handler` gets the signals that we need and all that the loader handles. */
void signals_start(signal_handler* handler);
/* Tells whether an instruction can raise this signal. */
bool signal_is_synchronous(int signal);
/* Calls the loader's handler, or takes the default action if it has none. */
void signals_pass_to_loader(int signal, siginfo_t* info, ucontext_t* context);
/* These two stand in for the loader's rt_sigaction and rt_sigprocmask. */
long signals_sigaction(int signal, const struct kernel_sigaction* action,
                       struct kernel_sigaction* previous);
long signals_set_mask(ucontext_t* context, int how, const uint64_t* mask, uint64_t* previous);
