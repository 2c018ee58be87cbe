#include "profile.h"

#include <stdlib.h>
#include <time.h>

#include "counters.h"
#include "host.h"
#include "layout.h"

struct profile profile;
uint64_t tsc_khz, trap_ticks, ocall_surcharges[OCALL_KINDS];

static const struct {
    const char* name;
    uint64_t* value;
    bool duration;
} FIELDS[] = {
#define DURATION(field) {#field "_ns", &profile.field, true}
#define PLAIN(field) {#field, &profile.field, false}
    DURATION(transition),   DURATION(aex),         DURATION(add_page),
    DURATION(measure_page), DURATION(remove_page), DURATION(first_touch),
    DURATION(page_swap),    DURATION(edmm_add),    DURATION(edmm_change),
    DURATION(socket_call),  DURATION(exception),   DURATION(evict_page),
    PLAIN(timer_hz),        PLAIN(epc_bytes),      PLAIN(edmm),
    PLAIN(fast_clock),      PLAIN(always_trap),    PLAIN(real_interrupts),
};

struct instant {
    uint64_t tick, ns;
};
static struct instant loaded_at;

/* Reads both clocks at once, and keeps the tightest of a few tries in case one is preempted. */
static struct instant now(void) {
    struct instant best = {0, 0};
    uint64_t best_width = UINT64_MAX;
    for (int attempt = 0; attempt < 5; attempt++) {
        struct timespec time;
        uint64_t before = ticks();
        clock_gettime(CLOCK_MONOTONIC, &time);
        uint64_t width = ticks() - before;
        if (width < best_width) {
            best_width = width;
            best = (struct instant){before + width / 2, time.tv_sec * 1000000000UL + time.tv_nsec};
        }
    }
    return best;
}

/* `text` is "name=integer" pairs, each followed by a space or the end. */
void profile_load(const char* text) {
    while (*text) {
        size_t length = strcspn(text, "="), i = 0;
        while (i < COUNT_OF(FIELDS) &&
               (strlen(FIELDS[i].name) != length || memcmp(FIELDS[i].name, text, length)))
            i++;
        if (i == COUNT_OF(FIELDS) || !text[length])
            die("the profile in the environment is malformed; start it with `exitcost emulate`");
        char* end;
        *FIELDS[i].value = strtoull(text + length + 1, &end, 10);
        text = end + strspn(end, " ");
    }
    loaded_at = now();
}

/* Runs when the enclave is created, so that the loader's own work is the calibration interval. */
void profile_start_clock(void) {
    struct instant end;
    do
        end = now();
    while (end.ns - loaded_at.ns < 1000000);
    tsc_khz = 1e6 * (end.tick - loaded_at.tick) / (end.ns - loaded_at.ns);
    for (size_t i = 0; i < COUNT_OF(FIELDS); i++)
        if (FIELDS[i].duration)
            *FIELDS[i].value = *FIELDS[i].value * tsc_khz / 1000000;
    ocall_surcharges[OCALL_RECV] = ocall_surcharges[OCALL_SEND] = profile.socket_call;
    counters->tsc_khz = tsc_khz;
}

/* Returns the tick from which a handler pays, so that our own trap is part of the price. */
uint64_t trap_began(void) {
    return ticks() - trap_ticks;
}

/* Spins, because the hardware operations that we stand in for keep a core busy too. */
void wait_until(uint64_t tick) {
    uint64_t spun = 0, descheduled = tsc_khz / 20; /* a gap of 50 us was not our time */
    for (uint64_t last = ticks(), next; last < tick; last = next) {
        next = ticks();
        spun += next - last < descheduled ? next - last : 0;
    }
    count(&counters->own_ticks, spun);
}
