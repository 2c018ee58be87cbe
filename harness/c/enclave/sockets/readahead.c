/*
 * Serves a request on a socket with three exits in place of five.
 *
 * A server with one thread for each connection often sends its answer, tries to read and finds
 * nothing, waits in poll, reads the next request's header, and then reads its body. Once a socket
 * has shown that pattern, this library makes two changes to its reads with MSG_DONTWAIT:
 *
 *  - The first read after a send fails with EAGAIN at once, as if the client were a little slower.
 *  - A small read first peeks at up to AHEAD bytes. Gramine keeps those in the enclave, and serves
 *    the next reads from them, whichever call makes them. This library holds no data itself.
 *
 * Gramine's poll and FIONREAD overlook the bytes that it keeps, so we add them. We cannot do so for
 * epoll, select and ppoll, so the library turns itself off in a process that uses one of those.
 */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef __clang__
/* glibc 2.36 wrongly declares that poll only writes to its first argument. */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define AHEAD 4096
#define MAX_SOCKETS 4096

/* Calls the next definition of a function, which is looked up once. */
#define NEXT(name, ...)                            \
    ({                                             \
        static __typeof__(&name) _Atomic next;     \
        if (!next)                                 \
            next = dlsym(RTLD_NEXT, #name);        \
        next(__VA_ARGS__);                         \
    })

struct socket_state {
    atomic_bool waits;    /* The program polls this socket alone when it finds it empty. */
    atomic_bool answered; /* It has sent something since its last read. */
    atomic_long ahead;    /* Gramine holds this many bytes that the program has not read. */
};

static struct socket_state sockets[MAX_SOCKETS];
static atomic_bool turned_off;
static _Thread_local int found_empty = -1;

static struct socket_state* state_of(int fd) {
    return fd >= 0 && fd < MAX_SOCKETS ? &sockets[fd] : NULL;
}

static bool is_stream(int fd) {
    int type = 0;
    socklen_t size = sizeof(type);
    return !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) && type == SOCK_STREAM;
}

/* Returns false, with errno set, if the read that follows would fail. */
static bool read_ahead(int fd, struct socket_state* state, size_t wanted) {
    if (state->answered) {
        errno = EAGAIN;
        return false;
    }
    if (wanted >= AHEAD)
        return true;
    char unused[AHEAD];
    ssize_t size = NEXT(recv, fd, unused, AHEAD, MSG_PEEK | MSG_DONTWAIT);
    if (size > 0)
        state->ahead = size;
    return size >= 0;
}

ssize_t recv(int fd, void* buffer, size_t size, int flags) {
    struct socket_state* state = state_of(fd);
    if (!state)
        return NEXT(recv, fd, buffer, size, flags);
    bool helped = flags == MSG_DONTWAIT && state->waits && !state->ahead && !turned_off;
    ssize_t got = -1;
    if (!helped || read_ahead(fd, state, size))
        got = NEXT(recv, fd, buffer, size, flags);
    state->answered = false;
    if (!(flags & MSG_PEEK))
        state->ahead = got >= 0 && got < state->ahead ? state->ahead - got : 0;
    found_empty = got < 0 && errno == EAGAIN && flags == MSG_DONTWAIT ? fd : -1;
    return got;
}

ssize_t send(int fd, const void* buffer, size_t size, int flags) {
    struct socket_state* state = state_of(fd);
    if (state) {
        state->answered = true;
        if (fd == found_empty)
            state->waits = false; /* It did not wait this time, so it may only be checking. */
    }
    return NEXT(send, fd, buffer, size, flags);
}

static bool has_unseen_bytes(const struct pollfd* entry) {
    struct socket_state* state = state_of(entry->fd);
    return state && state->ahead && (entry->events & POLLIN);
}

int poll(struct pollfd* entries, nfds_t count, int timeout) {
    struct socket_state* first = count == 1 ? state_of(entries[0].fd) : NULL;
    if (first && !first->waits && timeout && entries[0].fd == found_empty)
        first->waits = is_stream(found_empty);
    found_empty = -1;
    for (nfds_t i = 0; i < count; i++)
        if (has_unseen_bytes(&entries[i]))
            timeout = 0;
    int ready = NEXT(poll, entries, count, timeout);
    for (nfds_t i = 0; i < count && ready >= 0; i++) {
        struct socket_state* state = state_of(entries[i].fd);
        if (has_unseen_bytes(&entries[i])) {
            if (!entries[i].revents)
                ready++;
            entries[i].revents |= POLLIN;
        }
        if (state && entries[i].revents)
            state->answered = false; /* A socket that poll calls ready must not seem empty. */
    }
    return ready;
}

/* A program that was built with _FORTIFY_SOURCE calls this in place of poll. */
int __poll_chk(struct pollfd* entries, nfds_t count, int timeout, size_t room) {
    if (room / sizeof(*entries) < count)
        __builtin_trap();
    return poll(entries, count, timeout);
}

int ioctl(int fd, unsigned long request, ...) {
    va_list more;
    va_start(more, request);
    void* argument = va_arg(more, void*);
    va_end(more);
    int result = NEXT(ioctl, fd, request, argument);
    if (!result && request == FIONREAD && state_of(fd))
        *(int*)argument += (int)state_of(fd)->ahead;
    return result;
}

int close(int fd) {
    struct socket_state* state = state_of(fd);
    if (state) {
        state->waits = state->answered = false;
        state->ahead = 0;
    }
    return NEXT(close, fd);
}

int epoll_ctl(int epoll, int operation, int fd, struct epoll_event* event) {
    turned_off = true;
    return NEXT(epoll_ctl, epoll, operation, fd, event);
}

int select(int count, fd_set* reading, fd_set* writing, fd_set* failing, struct timeval* timeout) {
    if (count && reading)
        turned_off = true;
    return NEXT(select, count, reading, writing, failing, timeout);
}

int pselect(int count, fd_set* reading, fd_set* writing, fd_set* failing,
            const struct timespec* timeout, const sigset_t* mask) {
    if (count && reading)
        turned_off = true;
    return NEXT(pselect, count, reading, writing, failing, timeout, mask);
}

int ppoll(struct pollfd* entries, nfds_t count, const struct timespec* timeout,
          const sigset_t* mask) {
    turned_off = true;
    return NEXT(ppoll, entries, count, timeout, mask);
}
