/*
 * Gives every stdio stream a buffer of BIGBUFFERS_SIZE bytes, so that a program that reads and
 * writes in small pieces leaves its enclave less often. Unlike stdbuf(1) it also covers the files
 * that a program opens itself. Output appears later than it would have, and a crash loses more.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* By descriptor. A buffer is kept for the next stream that gets the same descriptor. */
#define MAX_STREAMS 64
static char* buffers[MAX_STREAMS];
static FILE* owners[MAX_STREAMS];

static FILE* enlarged(FILE* stream) {
    const char* setting = getenv("BIGBUFFERS_SIZE");
    size_t size = setting ? strtoul(setting, NULL, 10) : 0;
    int fd = stream ? fileno(stream) : -1;
    if (!size || fd < 0 || fd >= MAX_STREAMS || fd == STDERR_FILENO || isatty(fd))
        return stream;
    FILE* owner = NULL;
    if (!__atomic_compare_exchange_n(&owners[fd], &owner, stream, 0, __ATOMIC_ACQ_REL,
                                     __ATOMIC_ACQUIRE))
        return stream; /* another stream shares this descriptor, and has its buffer */
    if (!buffers[fd])
        buffers[fd] = malloc(size);
    if (buffers[fd])
        setvbuf(stream, buffers[fd], _IOFBF, size);
    return stream;
}

static int slot_of(FILE* stream) {
    for (int fd = 0; fd < MAX_STREAMS; fd++)
        if (__atomic_load_n(&owners[fd], __ATOMIC_ACQUIRE) == stream)
            return fd;
    return -1;
}

static void release(int slot) {
    if (slot >= 0)
        __atomic_store_n(&owners[slot], NULL, __ATOMIC_RELEASE);
}

FILE* fopen(const char* path, const char* mode) {
    return enlarged(NEXT(fopen)(path, mode));
}

FILE* fdopen(int fd, const char* mode) {
    return enlarged(NEXT(fdopen)(fd, mode));
}

FILE* freopen(const char* path, const char* mode, FILE* stream) {
    int slot = slot_of(stream);
    FILE* result = NEXT(freopen)(path, mode, stream);
    release(slot);
    return enlarged(result);
}

int fclose(FILE* stream) {
    int slot = slot_of(stream);
    int result = NEXT(fclose)(stream);
    release(slot);
    return result;
}

FILE* fopen64(const char* path, const char* mode) {
    return fopen(path, mode);
}

FILE* freopen64(const char* path, const char* mode, FILE* stream) {
    return freopen(path, mode, stream);
}

__attribute__((constructor)) static void enlarge_standard_streams(void) {
    enlarged(stdin);
    enlarged(stdout);
}
