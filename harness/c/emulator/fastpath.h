/* This part turns the EENTER and EEXIT sites that we recognise into jumps to stubs.S. */
#pragma once

#include "host.h"

void fastpath_patch_loader(uint8_t* code, size_t size);
void fastpath_patch_enclave(void);
/* Tells whether an instruction is within one of the two stubs. */
bool fastpath_contains(uint64_t rip);
void fastpath_finish(ucontext_t* context);
