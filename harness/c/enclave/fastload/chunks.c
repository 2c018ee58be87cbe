/*
 * All cryptography is OpenSSL's. This file calls its lowest layer, because the EVP layer would
 * bring megabytes of code, a configuration file and a libc into every process.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "chunks.h"

#include <errno.h>
#include <openssl/sha.h>
#include <string.h>

/* libcrypto.a has these, but OpenSSL's headers do not. They never fall back on lookup tables. */
int aesni_set_encrypt_key(const unsigned char* key, int bits, AES_KEY* schedule);
void aesni_ctr32_encrypt_blocks(const unsigned char* in, unsigned char* out, size_t blocks,
                                const AES_KEY* schedule, const void* counter);

struct header {
    char kind[8];
    uint64_t size;
    unsigned char key[16];
};

bool parse_index(struct chunks* file, const unsigned char* index, size_t length) {
    struct header header;
    if (length < sizeof(header))
        return false;
    memcpy(&header, index, sizeof(header));
    file->secret = !memcmp(header.kind, "FLSECRT1", sizeof(header.kind));
    if (!file->secret && memcmp(header.kind, "FLPLAIN1", sizeof(header.kind)))
        return false;
    uint64_t chunks = header.size / CHUNK + (header.size % CHUNK ? 1 : 0);
    if (length - sizeof(header) != chunks * SHA256_DIGEST_LENGTH)
        return false;
    file->size = header.size;
    file->hashes = index + sizeof(header);
    return !file->secret || !aesni_set_encrypt_key(header.key, 128, &file->key);
}

/*
 * Reads each byte of the host's memory once. Like Gramine, it reads aligned words of eight bytes,
 * because other reads can return stale data of the enclave (CVE-2022-21233).
 */
static void copy_in(unsigned char* to, const unsigned char* host) {
    size_t words = CHUNK / 8;
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(host), "+c"(words) : : "memory");
}

/* Fills `chunk`, which lies in the enclave, so that the host cannot change what was checked. */
static bool fetch(const struct chunks* file, uint64_t number, unsigned char* chunk) {
    uint64_t start = number * CHUNK, left = file->size - start;
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256_CTX context;
    copy_in(chunk, file->host + start);
    SHA256_Init(&context);
    SHA256_Update(&context, chunk, left < CHUNK ? left : CHUNK);
    SHA256_Final(hash, &context);
    if (memcmp(hash, file->hashes + number * sizeof(hash), sizeof(hash)))
        return false;
    if (file->secret) {
        uint64_t counter[2] = {0, __builtin_bswap64(start / AES_BLOCK_SIZE)};
        aesni_ctr32_encrypt_blocks(chunk, chunk, CHUNK / AES_BLOCK_SIZE, &file->key, counter);
    }
    return true;
}

long read_chunks(const struct chunks* file, unsigned char* to, uint64_t count, uint64_t offset) {
    _Alignas(64) unsigned char chunk[CHUNK];
    if (offset >= file->size)
        return 0;
    if (count > file->size - offset)
        count = file->size - offset;
    for (uint64_t done = 0, part; done < count; done += part) {
        uint64_t skipped = (offset + done) % CHUNK;
        part = count - done < CHUNK - skipped ? count - done : CHUNK - skipped;
        /* Never a short read, which many programs take for the end of the file. */
        if (!fetch(file, (offset + done) / CHUNK, chunk))
            return -EIO;
        memcpy(to + done, chunk + skipped, part);
    }
    return count;
}
