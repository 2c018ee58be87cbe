/* The profile says what things cost on hardware. Its prices are paid on the TSC. */
#pragma once

#include <stdint.h>

#include "layout.h"

/* Durations are in nanoseconds at first, and in TSC ticks once profile_start_clock() has run. */
struct profile {
    uint64_t transition, socket_call, aex, exception;
    uint64_t add_page, measure_page, evict_page, remove_page;
    uint64_t first_touch, page_swap, edmm_add, edmm_change;
    uint64_t timer_hz, epc_bytes, edmm, fast_clock, always_trap, real_interrupts;
};
extern struct profile profile;
extern uint64_t tsc_khz, trap_ticks;
/* Each kind of OCALL costs this much on top of `transition`. */
extern uint64_t ocall_surcharges[OCALL_KINDS];

void profile_load(const char* text);
void profile_start_clock(void);
uint64_t trap_began(void);
void wait_until(uint64_t tick);
