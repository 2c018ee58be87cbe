/*
 * These system calls, messages and locks are safe without thread-local storage.
 *
 * Almost all of the emulator runs in signal handlers, often with the enclave's FS and GS loaded.
 * Such code may not use thread-local storage, and so no errno, malloc, stdio or stack protector.
 */
#pragma once

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MADVISE_POPULATE_WRITE 23 /* Kernels before 5.14 refuse it, which does no harm. */
#define REG(context, name) (*(uint64_t*)&(context)->uc_mcontext.gregs[REG_##name])

/* We use builtins because <x86intrin.h> takes longer to compile than everything else here. */
#define ticks() __builtin_ia32_rdtsc()
#define host_xcr0() __builtin_ia32_xgetbv(0)
#define read_fs() __builtin_ia32_rdfsbase64()
#define read_gs() __builtin_ia32_rdgsbase64()
#define write_fs(base) __builtin_ia32_wrfsbase64(base)
#define write_gs(base) __builtin_ia32_wrgsbase64(base)

/* Gramine keeps enclaves below this address and the kernel keeps PIE programs above it. */
#define ENCLAVE_LIMIT (1UL << 40)

/* Our own calls have this in their sixth argument, and the seccomp filter lets them through. */
#define OWN_CALL_MARK 0x45786974

/* Makes a system call and returns its result, or a negative errno. */
long host_call(long number, long a, long b, long c, long d, long e);
/* Maps anonymous memory, and returns NULL if that fails. */
void* host_map(uint64_t address, uint64_t size, int protection, int flags);
/* Overwrites instructions in memory that is otherwise only readable and executable. */
void patch_code(uint8_t* site, const void* bytes, size_t size);
/* Writes "/proc/self/fd/N" to `path`. */
void descriptor_path(int fd, char path[32]);
/* Both write a line to standard error. The second then ends the process. */
void say(const char* message);
_Noreturn void die(const char* message);
uint64_t clock_ns(int clock);
void lock(int* flag);
void unlock(int* flag);
