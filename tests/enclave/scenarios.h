/* What the test host can ask of the test enclave. */
#pragma once

#include <stdint.h>

enum scenario { OCALLS, SYSCALL, READ, JUMP, PORT, KEYS, SPIN, SCAN, RANDOM, ACCEPT, CPUID, WRITE };

struct request {
    uint64_t a, b, result;
    uint8_t bytes[512];
};

#define HEAP 0x10000UL
