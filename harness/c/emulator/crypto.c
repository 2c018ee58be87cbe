#include "crypto.h"

#include <wmmintrin.h>

#include "host.h"

static const uint32_t INITIAL[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
};
static const uint32_t ROUND[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static void sha256_compress(uint32_t state[8], const uint8_t block[64]) {
    uint32_t w[64];
    memcpy(w, block, 64);
    for (int i = 0; i < 16; i++)
        w[i] = __builtin_bswap32(w[i]);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++) {
        if (i >= 16)
            w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
                   w[i - 7] + (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
        uint32_t t1 = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) +
                      ROUND[i] + w[i];
        uint32_t t2 = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) | (c & (a | b)));
        h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
    }
    const uint32_t result[8] = {a, b, c, d, e, f, g, h};
    for (int i = 0; i < 8; i++)
        state[i] += result[i];
}

void sha256_start(struct sha256* hash) {
    memcpy(hash->state, INITIAL, sizeof(INITIAL));
    hash->length = 0;
}

void sha256_add(struct sha256* hash, const void* data, size_t size) {
    for (const uint8_t* next = data; size;) {
        size_t used = hash->length % 64, taken = MIN(size, 64 - used);
        memcpy(hash->block + used, next, taken);
        hash->length += taken, next += taken, size -= taken;
        if (used + taken == 64)
            sha256_compress(hash->state, hash->block);
    }
}

void sha256_finish(struct sha256* hash, uint8_t digest[32]) {
    static const uint8_t padding[64] = {0x80};
    uint64_t bits = __builtin_bswap64(hash->length * 8);
    sha256_add(hash, padding, 1 + (119 - hash->length % 64) % 64);
    sha256_add(hash, &bits, sizeof(bits));
    for (int i = 0; i < 32; i++)
        digest[i] = hash->state[i / 4] >> (24 - 8 * (i % 4));
}

/* Gramine refuses to start without AES-NI, so we can count on it. */
static __m128i aes_encrypt(__m128i key, __m128i block) {
    static const uint8_t RCON[10] = {1, 2, 4, 8, 16, 32, 64, 128, 27, 54};
    block ^= key;
    for (int round = 0; round < 10; round++) {
        __m128i word = _mm_shuffle_epi32(_mm_aeskeygenassist_si128(key, 0), 0xff);
        key ^= _mm_slli_si128(key, 4);
        key ^= _mm_slli_si128(key, 8);
        key ^= word ^ _mm_set1_epi32(RCON[round]);
        block = round < 9 ? _mm_aesenc_si128(block, key) : _mm_aesenclast_si128(block, key);
    }
    return block;
}

/* This takes only whole blocks, which is all that a REPORT needs. */
void aes_cmac(const uint8_t key[16], const void* data, size_t blocks, uint8_t mac[16]) {
    __m128i k = _mm_loadu_si128((const __m128i*)key), sum = _mm_setzero_si128();
    uint8_t zero[16], subkey[16];
    _mm_storeu_si128((__m128i*)zero, aes_encrypt(k, sum));
    for (int i = 0; i < 16; i++)
        subkey[i] = zero[i] << 1 ^ (i < 15 ? zero[i + 1] >> 7 : (zero[0] >> 7) * 0x87);
    for (size_t i = 0; i < blocks; i++) {
        sum ^= _mm_loadu_si128((const __m128i*)data + i);
        if (i == blocks - 1)
            sum ^= _mm_loadu_si128((const __m128i*)subkey);
        sum = aes_encrypt(k, sum);
    }
    _mm_storeu_si128((__m128i*)mac, sum);
}
