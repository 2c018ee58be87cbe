/*
 * Fuzzes the parser and the reader of fast_load. An input is a request and then an index, whose
 * buffers have their exact sizes so that AddressSanitizer sees any access beyond them.
 * With -DSEEDED it brings its own inputs, and otherwise it is a target for libFuzzer.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <assert.h>
#include <errno.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chunks.h"

#define HEADER 32
#define UNTOUCHED 0xee

struct request {
    uint64_t offset, count;
    uint32_t changed; /* the host changes this byte, if the file has it */
    uint32_t mend_hashes;
};

static long parsed, served, refused;

static void read_and_check(struct chunks* file, unsigned char* index, struct request request) {
    size_t chunks = (file->size + CHUNK - 1) / CHUNK;
    unsigned char* host = calloc(chunks, CHUNK);
    for (size_t i = 0; request.mend_hashes && i < chunks; i++) {
        size_t left = file->size - i * CHUNK;
        SHA256_CTX context;
        SHA256_Init(&context);
        SHA256_Update(&context, host, left < CHUNK ? left : CHUNK);
        SHA256_Final(index + HEADER + i * SHA256_DIGEST_LENGTH, &context);
    }
    if (request.changed < file->size)
        host[request.changed] = 1;
    file->host = host;

    uint64_t left = request.offset < file->size ? file->size - request.offset : 0;
    uint64_t due = request.count < left ? request.count : left;
    unsigned char* to = memset(malloc(due + 1), UNTOUCHED, due + 1);
    long result = read_chunks(file, to, request.count, request.offset);
    assert(to[due] == UNTOUCHED && (result == -EIO || result == (long)due));
    if (request.mend_hashes) {
        uint64_t chunk = request.changed / CHUNK;
        bool meets_change = due && request.changed < file->size &&
                            request.offset / CHUNK <= chunk &&
                            chunk <= (request.offset + due - 1) / CHUNK;
        assert((result == -EIO) == meets_change);
        assert(file->secret || !memchr(to, 1, due));
    }
    served += result > 0 ? 1 : 0;
    refused += result < 0 ? 1 : 0;
    free(to);
    free(host);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    struct request request;
    if (size < sizeof(request))
        return 0;
    memcpy(&request, data, sizeof(request));
    size_t length = size - sizeof(request);
    unsigned char* index = memcpy(malloc(length), data + sizeof(request), length);
    struct chunks file;
    if (parse_index(&file, index, length)) {
        parsed++;
        read_and_check(&file, index, request);
    }
    free(index);
    return 0;
}

#ifdef SEEDED
int main(void) {
    srandom(26);
    for (int round = 0; round < 20000; round++) {
        uint8_t data[sizeof(struct request) + HEADER + 6 * SHA256_DIGEST_LENGTH] = {0};
        uint64_t size = random() % (5 * CHUNK);
        struct request request = {random() % (size + 9), random() % (3 * CHUNK),
                                  random() % (2 * size + 1), random() % 4};
        memcpy(data, &request, sizeof(request));
        memcpy(data + sizeof(request), random() % 2 ? "FLPLAIN1" : "FLSECRT1", 8);
        memcpy(data + sizeof(request) + 8, &size, sizeof(size));
        size_t length = sizeof(request) + HEADER + (size + CHUNK - 1) / CHUNK * 32;
        for (int damage = random() % 3; damage > 0; damage--)
            data[random() % length] = random() % 2 ? 0xff : random();
        LLVMFuzzerTestOneInput(data, random() % 8 ? length : random() % sizeof(data));
    }
    printf("%ld %ld %ld\n", parsed, served, refused);
}
#endif
