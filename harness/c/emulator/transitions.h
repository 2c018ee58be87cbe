/* This part performs EENTER, EEXIT, ERESUME and AEX by editing a signal context. */
#pragma once

#include "host.h"
#include "threads.h"

/* These two return false where hardware would raise a general protection fault. */
bool eenter(ucontext_t* context, uint64_t return_address);
bool eresume(ucontext_t* context);
void eexit(ucontext_t* context, struct thread* thread);
/* These two do the part of a transition that follows its counting. */
void eenter_finish(ucontext_t* context, const struct thread* thread);
void eexit_finish(ucontext_t* context, const struct thread* thread);
void aex(ucontext_t* context, struct thread* thread, int vector, uint64_t* cause);
void aex_modelled(uint64_t* cause, uint64_t amount);
