/* Parses the index of a file, and reads checked bytes with it. docs/fast-load.md has the format. */
#pragma once
#include <openssl/aes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CHUNK 4096

struct chunks {
    uint64_t size;
    const unsigned char* hashes;
    /* The host's copy, which it can change at any moment. It fills a whole number of chunks. */
    const unsigned char* host;
    bool secret;
    AES_KEY key;
};

/* Fills all of `file` but `host`, or returns false. `index` must outlive `file`. */
bool parse_index(struct chunks* file, const unsigned char* index, size_t length);

/*
 * Works like pread, and returns -EIO if a chunk is not the one that the index describes.
 * It keeps no state, so threads and signal handlers can call it at any time.
 */
long read_chunks(const struct chunks* file, unsigned char* to, uint64_t count, uint64_t offset);
