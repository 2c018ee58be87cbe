/*
 * Small native probes of a machine's speed. Each returns nanoseconds of CPU time for one of its
 * `count` steps, or 0 if it cannot run here. Profiles hold their times, so they must not change.
 */
#include <netinet/in.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define ROWS 16384
#define BINS 1024

static double cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static uint64_t next(uint64_t state) {
    return state * 6364136223846793005UL + 1442695040888963407UL;
}

/* Four chains of integer work, which keep a core as busy as ordinary code does. */
double probe_compute(long count) {
    uint64_t a = 1, b = 2, c = 3, d = 4;
    double began = cpu_ns();
    for (long i = 0; i < count; i++) {
#define MIX(x) x ^= x << 13, x ^= x >> 7, x += i
        MIX(a), MIX(b), MIX(c), MIX(d);
        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d)); /* no vectors */
    }
    return (cpu_ns() - began) / count;
}

double probe_syscall(long count) {
    double began = cpu_ns();
    for (long i = 0; i < count; i++)
        syscall(SYS_getppid);
    return (cpu_ns() - began) / count;
}

/* 64 bytes over UDP, to a loopback socket of our own that nobody reads. */
double probe_send(long count) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int sink = socket(AF_INET, SOCK_DGRAM, 0), source = socket(AF_INET, SOCK_DGRAM, 0);
    int works = !bind(sink, &address, size) && !getsockname(sink, &address, &size) &&
                !connect(source, &address, size);
    static const char message[64];
    double began = cpu_ns();
    for (long i = 0; works && i < count; i++)
        works = write(source, message, sizeof(message)) > 0;
    double taken = cpu_ns() - began;
    close(sink);
    close(source);
    return works ? taken / count : 0;
}

/*
 * A radix histogram of 8-byte rows, as published for SGX. Each store's address comes from a load,
 * which is the worst case without store bypass.
 */
double probe_histogram(long count) {
    static uint64_t rows[ROWS];
    static uint32_t counts[BINS];
    for (uint64_t i = 0, state = 1; i < ROWS; i++)
        rows[i] = (state = next(state)) >> 32;
    uint32_t mask = BINS - 1, shift = 0, *bins = counts;
    double began = cpu_ns();
    for (long pass = 0; pass < count / ROWS; pass++) {
        __asm__ volatile("" : "+r"(mask), "+r"(shift), "+r"(bins) : "r"(rows) : "memory");
        for (int i = 0; i < ROWS; i++)
            bins[((uint32_t)rows[i] & mask) >> shift]++;
    }
    return (cpu_ns() - began) / (count / ROWS * ROWS);
}

/* Independent reads of random words. */
double probe_scatter(long count, const volatile uint64_t* memory, uint64_t words) {
    static uint64_t state;
    uint64_t at = state;
    double began = cpu_ns();
    for (long i = 0; i < count; i++)
        (void)memory[(unsigned __int128)(at = next(at)) * words >> 64];
    state = at;
    return (cpu_ns() - began) / count;
}
