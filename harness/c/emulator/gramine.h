/* This part holds what the emulator knows about Gramine's loader, as opposed to SGX itself. */
#pragma once

#include "host.h"
#include "threads.h"

bool gramine_is_loader(int argc, char** argv);
/* Returns the loader's executable segment, which gramine_is_loader() has found. */
uint8_t* gramine_code(size_t* size);
void gramine_trap_cpuid(void);
/* Performs the CPUID that gramine_trap_cpuid() replaced. Returns false if RIP is elsewhere. */
bool gramine_cpuid_site(ucontext_t* context);
void gramine_amend_cpuid(uint32_t request[6]);
void gramine_count_aex(const struct thread* thread, uint64_t amount);
bool gramine_wants_epid(void);
