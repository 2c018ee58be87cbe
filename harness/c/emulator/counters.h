/*
 * Each process keeps its counts in a shared file mapping, so the harness can read them while a
 * server runs, and they survive SIGKILL. The file's first page names the fields. The second holds
 * OCALL_KINDS counts, and then those fields.
 */
#pragma once

#include <stdint.h>

#include "layout.h"

#define AEX_CAUSES(X) \
    X(aex_timer) X(aex_first_touch) X(aex_syscall) X(aex_paging) X(aex_edmm) X(aex_signal) \
    X(aex_fault)
#define COUNTERS(X) \
    X(eenter) X(own_ticks) X(tsc_khz) AEX_CAUSES(X) X(pages_added) X(pages_measured) \
    X(pages_evicted) X(pages_swapped) X(edmm_added) X(edmm_changed) X(threads) X(trapping) \
    X(warn_cpu_features) X(warn_mapping_limit) X(warn_edmm_paging) X(warn_attestation) \
    X(cpu_ns) X(user_ns)
/* `own_ticks` is the user time that is the emulator's, not Gramine's or the program's. */
struct counters {
    uint64_t ocalls[OCALL_KINDS];
#define FIELD(name) uint64_t name;
    COUNTERS(FIELD)
#undef FIELD
};
extern struct counters* counters;

/* Moves the counters into a new file in `directory`. Without this call, nobody sees them. */
void counters_open(const char* directory);
/* Adds the CPU time of the process, which is about to end. */
void counters_close(void);
/* Returns the user time of the process so far. */
uint64_t user_ns(void);
/* Adds to a counter atomically. */
void count(uint64_t* counter, uint64_t amount);
