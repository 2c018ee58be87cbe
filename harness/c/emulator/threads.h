/* We keep state for each TCS, and find it by the TCS on the way in and by GS on the way out. */
#pragma once

#include "host.h"
#include "sgx.h"

/* owners.c keeps here what a thread is doing. The numbers are entries of the record's table. */
struct owner {
    uint32_t stack, call, file, counted, opening, waiting;
    uint32_t* program_file;
    uint64_t mark;
    bool maps_code;
    struct booking {
        uint64_t entry, exits, time;
    } early[8];
};

/* A thread is in the enclave while GS holds `gs`. layout.h repeats the offsets for stubs.S. */
struct thread {
    uint64_t gs, fs, host_gs, host_fs;
    uint64_t aep, return_address, entry;
    struct gprsgx* gpr; /* It points into the current SSA frame. */
    uint32_t cssa;
    uint32_t fast;      /* The next EENTER needs no more than stubs.S does. */
    uint64_t surcharge; /* The next EENTER pays this for the OCALL that is under way. */
    uint64_t result;    /* The last OCALL returned this. */
    struct tcs* tcs;
    uint32_t* cpuid_request;
    int timer;
    /* The rest is for recording. */
    bool recording;
    uint64_t seen_ns, share, debt, paid_at;
    int64_t unbooked;
    uint32_t last_sample;   /* This entry got the latest sample on this TCS, */
    uint64_t lent, lent_at; /* and holds `lent` of the unbooked time since the tick `lent_at`. */
    struct owner owner;
};

/* Returns the calling thread's state if it is in enclave mode, and otherwise NULL. */
struct thread* thread_inside(void);
/* Returns the calling thread's state on the host's side too, provided that it has a timer. */
struct thread* thread_current(void);
/* Returns the state for a TCS, or NULL if the address is not a TCS of a started enclave. */
struct thread* thread_of_tcs(uint64_t tcs_address);
void thread_set_cssa(struct thread* thread, uint32_t cssa);
/* Returns the start of the current SSA frame. */
uint8_t* thread_frame(const struct thread* thread);
