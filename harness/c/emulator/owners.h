/*
 * An exit or a sample belongs to a process, a system call, the program's stack, Gramine's stack and
 * a file. All of these are read from Gramine's per-thread state, which a release build has too.
 */
#pragma once

#include "../tools/stacks/stacks.h"
#include "host.h"
#include "threads.h"

/* These are the things that time is spent on. */
enum charge {
    CHARGE_INSIDE, CHARGE_HOST, CHARGE_TRANSITION, CHARGE_PAGING, CHARGE_BUILDING, CHARGE_MANIFEST
};

void owners_start(void);
/* Each of these three returns the table's entry for the whole stack. */
entry_id owner_process(void);
entry_id owner_of_exit(struct thread* thread, uint64_t ocall, uint64_t arguments);
entry_id owner_of_interrupt(struct thread* thread, const ucontext_t* context);
/* Books exits and time to the stack that was found last. Returns their entry, or 0 if off. */
entry_id owner_book(struct thread* thread, enum charge charge, uint64_t exits, uint64_t time);
