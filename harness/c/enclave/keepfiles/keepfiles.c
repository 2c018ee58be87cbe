/*
 * Serves inputs that never change from the enclave's own memory. Gramine fetches and checks a
 * trusted or encrypted file anew on every read; a copy in tmpfs costs neither exits nor hashing.
 *
 * KEEPFILES_PATHS lists absolute paths, with colons between; one that ends in a slash is a folder.
 * A process copies such a file to KEEPFILES_STORE when it first opens it for reading. Whatever
 * cannot be copied, or would take it over KEEPFILES_BYTES, is opened as it would have been.
 */
#undef _FORTIFY_SOURCE /* its inline `open` would clash with ours */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define HELD_FROM 256 /* above the descriptors that programs choose for themselves */

static __typeof__(&openat) next_openat;
static __typeof__(&fopen) next_fopen;
static char *paths, *store;
static long long room;

/* Copies, as servers overwrite their environment to change their title. */
__attribute__((constructor)) static void configure(void) {
    if (next_fopen)
        return;
    next_openat = dlsym(RTLD_NEXT, "openat");
    next_fopen = dlsym(RTLD_NEXT, "fopen");
    const char *listed = getenv("KEEPFILES_PATHS"), *folder = getenv("KEEPFILES_STORE");
    const char* bytes = getenv("KEEPFILES_BYTES");
    if (listed && folder && bytes) {
        room = strtoll(bytes, NULL, 10);
        store = strdup(folder);
        paths = store ? strdup(listed) : NULL;
    }
}

/* Appends the parts of `name` to `path`, which holds `*length` bytes. Gramine has no symlinks. */
static bool descend(char* path, size_t* length, const char* name) {
    for (size_t size; *name; name += size + (name[size] == '/')) {
        size = strcspn(name, "/");
        if (size == 2 && !strncmp(name, "..", 2))
            return false;
        if (!size || (size == 1 && *name == '.'))
            continue;
        if (*length + size + 2 > PATH_MAX)
            return false;
        path[(*length)++] = '/';
        memcpy(path + *length, name, size);
        *length += size;
    }
    path[*length] = '\0';
    return true;
}

static bool is_listed(const char* path, size_t length) {
    size_t size;
    for (const char* entry = paths; *entry; entry += size + (entry[size] == ':')) {
        size = strcspn(entry, ":");
        if (size && !strncmp(path, entry, size) && (size == length || entry[size - 1] == '/'))
            return true;
    }
    return false;
}

/* The name of the copy: the whole path as one file name, and no two paths alike. */
static bool name_copy(const char* name, char* copy) {
    char path[PATH_MAX];
    size_t length = 0;
    if (*name != '/' && (!getcwd(copy, PATH_MAX) || !descend(path, &length, copy)))
        return false;
    if (!*name || name[strlen(name) - 1] == '/' || !descend(path, &length, name) ||
        !is_listed(path, length))
        return false;
    size_t start = strlen(store) + 1, end = start;
    if (start + NAME_MAX >= PATH_MAX)
        return false;
    sprintf(copy, "%s/", store);
    for (const char* c = path; *c; c++) {
        if (end - start > NAME_MAX - 16)
            return false;
        if (*c == '/' || *c == '%')
            end += sprintf(copy + end, "%%%c", *c == '/' ? '-' : '%');
        else
            copy[end++] = *c;
    }
    copy[end] = '\0';
    return true;
}

/* tmpfs holds each file in a power of two. */
static bool reserve(off_t size) {
    long long held = 4096;
    while (held < size)
        held *= 2;
    if (__atomic_sub_fetch(&room, held, __ATOMIC_RELAXED) >= 0)
        return true;
    __atomic_add_fetch(&room, held, __ATOMIC_RELAXED);
    return false;
}

static bool fill(int from, const struct stat* status, const char* draft) {
    int to = next_openat(AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return false;
    off_t left = ftruncate(to, status->st_size) ? -1 : status->st_size;
    for (ssize_t sent; left > 0 && (sent = sendfile(to, from, NULL, left)) > 0;)
        left -= sent;
    bool whole = !left && !fchmod(to, status->st_mode & 0777);
    close(to);
    return whole;
}

/* Under another name until it is whole. Meanwhile other threads read the original. */
static bool make_copy(const char* name, const char* copy) {
    static bool copying;
    struct stat status;
    if (__atomic_test_and_set(&copying, __ATOMIC_ACQUIRE))
        return false;
    bool made = false;
    if (!stat(name, &status) && S_ISREG(status.st_mode) && reserve(status.st_size)) {
        char draft[PATH_MAX];
        snprintf(draft, sizeof(draft), "%s/draft-%d", store, getpid());
        int from = next_openat(AT_FDCWD, name, O_RDONLY | O_CLOEXEC);
        if (from >= 0) {
            made = fill(from, &status, draft) && !rename(draft, copy);
            close(from);
        }
        if (!made)
            unlink(draft);
    }
    __atomic_clear(&copying, __ATOMIC_RELEASE);
    return made;
}

/* What to open in place of `name`; `copy` has room for a path. */
static const char* kept(const char* name, char* copy) {
    int error = errno;
    bool usable = paths && name && name_copy(name, copy) &&
                  (!access(copy, F_OK) || make_copy(name, copy));
    errno = error;
    return usable ? copy : name;
}

/*
 * Gramine keeps the locks of open files in a page of the host's, and unmaps a page that holds no
 * other: two exits for every open. So the file that was opened last is held open until the next.
 */
static void hold(int fd) {
    static bool busy;
    static int held = -1;
    static struct stat was;
    if (fd < 0 || __atomic_test_and_set(&busy, __ATOMIC_ACQUIRE))
        return;
    struct stat is;
    int error = errno;
    /* The program may have closed it, and got the number for a file of its own. */
    if (held >= 0 && !fstat(held, &is) && is.st_dev == was.st_dev && is.st_ino == was.st_ino &&
        fcntl(held, F_GETFD) == FD_CLOEXEC)
        close(held);
    held = fstat(fd, &was) ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, HELD_FROM);
    errno = error;
    __atomic_clear(&busy, __ATOMIC_RELEASE);
}

static int open_at(int folder, const char* name, int flags, va_list rest) {
    char copy[PATH_MAX];
    configure(); /* another library's constructor may come before ours */
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    if (folder == AT_FDCWD && !(flags & (O_ACCMODE | O_CREAT | O_TRUNC | O_DIRECTORY | O_PATH)))
        name = kept(name, copy);
    int fd = next_openat(folder, name, flags, creates ? va_arg(rest, mode_t) : 0);
    if (name == copy)
        hold(fd);
    return fd;
}

int openat(int folder, const char* name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(folder, name, flags, rest);
    va_end(rest);
    return fd;
}

int open(const char* name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(AT_FDCWD, name, flags, rest);
    va_end(rest);
    return fd;
}

FILE* fopen(const char* name, const char* mode) {
    char copy[PATH_MAX];
    configure();
    return next_fopen(*mode == 'r' && !strchr(mode, '+') ? kept(name, copy) : name, mode);
}

int open64(const char* name, int flags, ...) __attribute__((alias("open")));
int openat64(int folder, const char* name, int flags, ...) __attribute__((alias("openat")));
FILE* fopen64(const char* name, const char* mode) __attribute__((alias("fopen")));
