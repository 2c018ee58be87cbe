#include "host.h"

#include <time.h>

#include "sgx.h"

static long syscall6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    /* R9 is cleared so that the mark cannot linger and wave through a call of the loader's. */
    __asm__ volatile("syscall; xor %%r9d, %%r9d"
                     : "+a"(number), "+r"(r9)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory", "cc");
    return number;
}

long host_call(long number, long a, long b, long c, long d, long e) {
    return syscall6(number, a, b, c, d, e, OWN_CALL_MARK);
}

void* host_map(uint64_t address, uint64_t size, int protection, int flags) {
    flags |= MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    long result = syscall6(SYS_mmap, address, size, protection, flags, -1, 0);
    return result < 0 ? NULL : (void*)result;
}

void descriptor_path(int fd, char path[32]) {
    char* end = stpcpy(path, "/proc/self/fd/");
    for (int unit = 1000000000; unit; unit /= 10)
        if (fd >= unit || unit == 1)
            *end++ = '0' + fd / unit % 10;
    *end = 0;
}

void say(const char* message) {
    static const char prefix[] = "exitcost emulator: ";
    const struct {
        const char* text;
        size_t size;
    } parts[] = {{prefix, sizeof(prefix) - 1}, {message, strlen(message)}, {"\n", 1}};
    host_call(SYS_writev, 2, (long)parts, COUNT_OF(parts), 0, 0);
}

void die(const char* message) {
    say(message);
    for (;;)
        host_call(SYS_exit_group, 125, 0, 0, 0, 0);
}

uint64_t clock_ns(int clock) {
    struct timespec time = {0, 0};
    host_call(SYS_clock_gettime, clock, (long)&time, 0, 0, 0);
    return time.tv_sec * 1000000000UL + time.tv_nsec;
}

void lock(int* flag) {
    while (__atomic_exchange_n(flag, 1, __ATOMIC_ACQUIRE))
        host_call(SYS_sched_yield, 0, 0, 0, 0, 0);
}

void unlock(int* flag) {
    __atomic_store_n(flag, 0, __ATOMIC_RELEASE);
}

void patch_code(uint8_t* site, const void* bytes, size_t size) {
    uint64_t first = (uint64_t)site & -PAGE, length = (uint64_t)site + size - first;
    if (host_call(SYS_mprotect, first, length, PROT_READ | PROT_WRITE | PROT_EXEC, 0, 0) < 0)
        die("this host forbids changing the loader's code (SELinux, or MemoryDenyWriteExecute)");
    memcpy(site, bytes, size);
    host_call(SYS_mprotect, first, length, PROT_READ | PROT_EXEC, 0, 0);
}
