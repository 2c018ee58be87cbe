/* A timer on each thread's CPU time stands in for the kernel's tick, and takes the samples. */
#pragma once

#include "threads.h"

#define TIMER_SIGNAL SIGVTALRM

/* Starts the calling thread's timer, unless it runs already or nothing needs it. */
void timer_start(struct thread* thread);
void timer_stop(struct thread* thread);
