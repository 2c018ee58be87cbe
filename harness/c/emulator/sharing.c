#include "sharing.h"

#include <time.h>

#include "host.h"
#include "record_file.h"

#define PERIOD_US 16384
#define REPORTED_WITHIN_US 5000

/* A slot has its period's number in the upper half, and microseconds of work in the lower. */
static uint64_t* slot_of(uint32_t period) {
    return &control->recent_work[period % COUNT_OF(control->recent_work)];
}

static void report(uint32_t period, uint64_t worked_us) {
    uint64_t *slot = slot_of(period), old = *slot, new;
    do
        new = (old >> 32 == period ? old : (uint64_t)period << 32) + worked_us;
    while (!__atomic_compare_exchange_n(slot, &old, new, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

/* Reports the work just done, and gives the part of WHOLE_SHARE that such work now counts for. */
uint64_t share_of_wall(uint64_t worked_ns) {
    uint64_t now_us = clock_ns(CLOCK_MONOTONIC) / 1000;
    uint64_t left = MIN(worked_ns / 1000, 4 * PERIOD_US);
    for (uint64_t end = now_us, part; left; end -= part, left -= part) {
        part = MIN(left, (end - 1) % PERIOD_US + 1);
        report((end - 1) / PERIOD_US, part);
    }
    /* Two periods, as one catches a varying number of reports. */
    uint32_t last = (now_us - REPORTED_WITHIN_US) / PERIOD_US - 1;
    uint64_t worked = 0;
    for (uint32_t period = last - 1; period != last + 1; period++)
        worked += *slot_of(period) >> 32 == period ? (uint32_t)*slot_of(period) : 0;
    return worked > 2 * PERIOD_US ? WHOLE_SHARE * 2 * PERIOD_US / worked : WHOLE_SHARE;
}
