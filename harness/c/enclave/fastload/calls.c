/*
 * Serves large inputs that never change, checked with the CPU's SHA and AES instructions.
 * docs/fast-load.md says what that protects against. This file answers the system calls that
 * concern an input, and passes all others on to Gramine.
 *
 * LD_AUDIT loads the helper before any other library, so that it can serve libraries too.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "entry.h"
#include "inputs.h"
#include "mappings.h"

#define MOST_PER_READ 0x7ffff000 /* as in Linux */

__attribute__((visibility("default"))) unsigned int la_version(unsigned int version) {
    return version;
}

__attribute__((constructor)) static void start(int argc, char** argv, char** environment) {
    (void)argc;
    (void)argv;
    start_intercepting();
    if (!find_inputs(environment))
        stop_intercepting();
}

static long open_at(int folder, const char* path, int flags, int mode) {
    struct input* input = flags & (O_PATH | O_DIRECTORY) ? NULL : input_at(folder, path);
    if (!input || (flags & O_CREAT && flags & O_EXCL))
        return GRAMINE(openat, folder, (long)path, flags, mode);
    if (flags & (O_ACCMODE | O_TRUNC))
        return -EACCES;
    if (!chunks_of(input))
        return -EIO;
    return GRAMINE(open, (long)input->stand_in, flags & (O_CLOEXEC | O_NONBLOCK));
}

/* Takes the result of a stat call. An input gets the size in its index, and not the host's. */
static long correct_status(long result, int folder, const char* path, struct stat* status) {
    if (result < 0)
        return result;
    struct input* input = input_with(status);
    if (input)
        result = GRAMINE(stat, (long)input->path, (long)status);
    else
        input = input_at(folder, path);
    if (!input || result < 0)
        return result;
    const struct chunks* chunks = chunks_of(input);
    if (!chunks)
        return -EIO;
    status->st_mode = S_IFREG | (status->st_mode & ~S_IFMT);
    status->st_size = chunks->size;
    return 0;
}

/* Moves the position first, so that threads which share a descriptor get different bytes. */
static long read_next(struct input* input, int descriptor, void* to, size_t count) {
    long wanted = count < MOST_PER_READ ? count : MOST_PER_READ;
    long end = GRAMINE(lseek, descriptor, wanted, SEEK_CUR);
    if (end < 0)
        return end;
    long result = read_input(input, to, wanted, end - wanted);
    if (result < wanted)
        GRAMINE(lseek, descriptor, (result > 0 ? result : 0) - wanted, SEEK_CUR);
    return result;
}

static long read_vector(struct input* input, int descriptor, const struct iovec* parts, int count) {
    long done = 0;
    for (int i = 0; i < count; i++) {
        long result = read_next(input, descriptor, parts[i].iov_base, parts[i].iov_len);
        if (result < 0)
            return result;
        done += result;
        if ((size_t)result < parts[i].iov_len)
            break;
    }
    return done;
}

static long send_input(struct input* input, int to, int from, off_t* offset, size_t count) {
    const size_t piece = 16 * CHUNK;
    long start = offset ? *offset : GRAMINE(lseek, from, 0, SEEK_CUR), result = 0;
    if (start < 0)
        return -EINVAL;
    long buffer = GRAMINE(mmap, 0, piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (buffer < 0)
        return buffer;
    size_t done = 0;
    for (; done < count && done < MOST_PER_READ; done += result) {
        size_t wanted = count - done < piece ? count - done : piece;
        result = read_input(input, (void*)buffer, wanted, start + done);
        if (result > 0)
            result = GRAMINE(write, to, buffer, result);
        if (result <= 0)
            break;
    }
    GRAMINE(munmap, buffer, piece);
    if (offset)
        *offset += done;
    else
        GRAMINE(lseek, from, start + done, SEEK_SET);
    return result == -EIO || !done ? result : (long)done;
}

static long seek_from_end(struct input* input, int descriptor, long offset) {
    const struct chunks* chunks = chunks_of(input);
    return chunks ? GRAMINE(lseek, descriptor, chunks->size + offset, SEEK_SET) : -EIO;
}

static long count_unread(struct input* input, int descriptor, int* unread) {
    const struct chunks* chunks = chunks_of(input);
    if (!chunks)
        return -EIO;
    long left = chunks->size - GRAMINE(lseek, descriptor, 0, SEEK_CUR);
    *unread = left < INT_MAX ? left : INT_MAX;
    return 0;
}

const bool is_handled[CALL_NUMBERS] = {
    [SYS_open] = true,     [SYS_openat] = true,   [SYS_stat] = true,       [SYS_lstat] = true,
    [SYS_fstat] = true,    [SYS_read] = true,     [SYS_newfstatat] = true, [SYS_readv] = true,
    [SYS_pread64] = true,  [SYS_sendfile] = true, [SYS_lseek] = true,      [SYS_ioctl] = true,
    [SYS_mmap] = true,     [SYS_munmap] = true,   [SYS_madvise] = true,    [SYS_execve] = true,
    [SYS_truncate] = true, [SYS_unlink] = true,   [SYS_unlinkat] = true,   [SYS_rename] = true,
    [SYS_renameat] = true, [SYS_creat] = true,
};

/* Gramine gets a read first, so reads of other files cost nothing more. It fails on a stand-in. */
static long handle_read(long number, const long a[6]) {
    long result = call_gramine(number, a);
    struct input* input = result == -EISDIR ? input_open_as(a[0]) : NULL;
    if (!input)
        return result;
    if (number == SYS_pread64)
        return read_input(input, (void*)a[1], a[2], a[3]);
    if (number == SYS_readv)
        return read_vector(input, a[0], (const struct iovec*)a[1], a[2]);
    return read_next(input, a[0], (void*)a[1], a[2]);
}

/* Tells whether a call would put other content under an input's name. */
static bool replaces_input(long number, const long a[6]) {
    switch (number) {
    case SYS_creat:
    case SYS_truncate:
    case SYS_unlink:
        return input_at(AT_FDCWD, (char*)a[0]);
    case SYS_unlinkat:
        return input_at(a[0], (char*)a[1]);
    case SYS_rename:
        return input_at(AT_FDCWD, (char*)a[0]) || input_at(AT_FDCWD, (char*)a[1]);
    case SYS_renameat:
        return input_at(a[0], (char*)a[1]) || input_at(a[2], (char*)a[3]);
    }
    return false;
}

long handle_call(long number, const long a[6]) {
    struct input* input;
    switch (number) {
    case SYS_open:
        return open_at(AT_FDCWD, (char*)a[0], a[1], a[2]);
    case SYS_openat:
        return open_at(a[0], (char*)a[1], a[2], a[3]);
    case SYS_stat:
    case SYS_lstat:
        return correct_status(call_gramine(number, a), AT_FDCWD, (char*)a[0], (struct stat*)a[1]);
    case SYS_fstat:
        return correct_status(call_gramine(number, a), AT_FDCWD, NULL, (struct stat*)a[1]);
    case SYS_newfstatat:
        return correct_status(call_gramine(number, a), a[0], (char*)a[1], (struct stat*)a[2]);
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
        return handle_read(number, a);
    case SYS_sendfile:
        if ((input = input_open_as(a[1])))
            return send_input(input, a[0], a[1], (off_t*)a[2], a[3]);
        break;
    case SYS_lseek:
        if ((int)a[2] == SEEK_END && (input = input_open_as(a[0])))
            return seek_from_end(input, a[0], a[1]);
        break;
    case SYS_ioctl:
        if ((int)a[1] == FIONREAD && (input = input_open_as(a[0])))
            return count_unread(input, a[0], (int*)a[2]);
        break;
    case SYS_mmap:
        if (!(a[3] & MAP_ANONYMOUS) && (input = input_open_as(a[4])))
            return map_input(input, a[0], a[1], a[2], a[3], a[5]);
        break;
    case SYS_munmap:
        forget_mappings(a[0], a[1]);
        break;
    case SYS_madvise:
        if ((int)a[2] == MADV_DONTNEED && overlaps_mapping(a[0], a[1]))
            return -ENOSYS; /* as Gramine answers for a file's pages that were written */
        break;
    case SYS_execve: {
        stop_intercepting(); /* the thread outlasts exec, but this code does not */
        long result = call_gramine(number, a);
        start_intercepting();
        return result;
    }
    }
    return replaces_input(number, a) ? -EACCES : call_gramine(number, a);
}
