/*
 * EINIT, EREPORT and EGETKEY need SHA-256 (FIPS 180-4) and AES-CMAC (RFC 4493). They use no library
 * because they run in signal handlers, and so that the build takes nothing but a C compiler.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sha256 {
    uint32_t state[8];
    uint8_t block[64];
    uint64_t length;
};
void sha256_start(struct sha256* hash);
void sha256_add(struct sha256* hash, const void* data, size_t size);
void sha256_finish(struct sha256* hash, uint8_t digest[32]);
void aes_cmac(const uint8_t key[16], const void* data, size_t blocks, uint8_t mac[16]);
