/*
 * The recorder notes who causes exits and time, for `exitcost profile`. It is on if the folder for
 * counts has a file named `recording`; otherwise these functions record nothing.
 *
 * Prices are booked exactly, where they are paid. The rest of a thread's CPU time goes to wherever
 * its next timer tick finds it or, if no tick follows, to where the last one found it.
 */
#pragma once

#include "host.h"
#include "owners.h"
#include "threads.h"

extern bool recording;

void record_open(const char* directory, bool is_child);
/* Books the work that the loader has done since the last such call. */
void record_loader(enum charge charge);
void record_thread_begins(struct thread* thread);
void record_thread_ends(struct thread* thread);
void record_process_ends(void);
/* Finds the stack that was interrupted, to which the next price is booked. */
void record_interrupt(const ucontext_t* context);
/* Takes a sample. `in_transition` tells that the tick fell in an EENTER or an EEXIT. */
void record_tick(const ucontext_t* context, bool in_transition);
/* Waits until `price` ticks after `began`, whether or not the recorder is on. */
void pay(enum charge charge, uint64_t began, uint64_t price);
