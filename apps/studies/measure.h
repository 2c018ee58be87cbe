/*
 * Shared by the study programs. They print only checksums, which every mode must reproduce, and
 * write their own timings to metrics.txt as "name value" lines.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define KB (1UL << 10)
#define MB (1UL << 20)
#define PAGE (4 * KB)

static inline void require(int condition, const char* what) {
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* A `size` other than 0 makes the metric one point of a sweep, named "name@size". */
static inline void report(const char* name, size_t size, double value) {
    static FILE* metrics;
    if (!metrics)
        metrics = fopen("metrics.txt", "w");
    require(metrics != NULL, "metrics.txt");
    if (size)
        fprintf(metrics, "%s@%zu %.9g\n", name, size, value);
    else
        fprintf(metrics, "%s %.9g\n", name, value);
}

static inline void* allocate(size_t size) {
    void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "mmap");
    return memory;
}

/* xorshift64; the state must not be 0. */
static inline uint64_t next_random(uint64_t* state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}
