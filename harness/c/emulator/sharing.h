/*
 * A thread that works beside others accounts for less of the wall time. All threads of a run
 * report their work here, which tells how many cores the run kept busy a moment ago.
 */
#pragma once

#include <stdint.h>

#define WHOLE_SHARE 1024
uint64_t share_of_wall(uint64_t worked_ns);
