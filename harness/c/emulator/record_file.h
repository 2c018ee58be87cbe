/*
 * The recorder writes to shared file mappings. exitcost/emulation/recording.py creates the control
 * file and reads the records. This part also supplies table_reserve() to stacks.h.
 */
#pragma once

#include "../tools/stacks/stacks.h"
#include "host.h"

/* All processes of a run share this. */
struct control {
    uint64_t on; /* A server is recorded only under its load. */
    uint64_t recent_work[16];
    struct python pythons[PYTHONS];
};
extern struct control* control;

/* A process's file begins with this, and goes on with its table. Times are TSC ticks. */
struct life {
    uint64_t process, began, started, ended;
};
struct record {
    struct table table;
    uint64_t tsc_khz, pid, parent_pid, is_child, overhead, lives;
    struct life life[32]; /* There is one for each program that the process became. */
};
extern struct record* record;

/* Maps both files. Returns false if `directory` has no control file, so nothing is recorded. */
bool record_file_open(const char* directory, bool is_child);
