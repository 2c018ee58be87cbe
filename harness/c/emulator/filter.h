/*
 * The loader makes raw system calls, so a seccomp filter picks out the ones that we must see.
 * A child loader inherits the filter before it has our handler; the dynamic linker therefore must
 * match none of the rules, and no rule may depend on where the loader is mapped.
 */
#pragma once

#include "host.h"

void filter_install(void);
/* Performs a system call that the filter trapped, and returns its result. */
long filter_handle(long number, ucontext_t* context);
