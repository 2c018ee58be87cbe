/*
 * Gramine's glibc and dynamic linker make each system call by jumping to the address in %gs:24,
 * of which each thread has its own. The helper puts its address there. So it sees the calls of
 * stdio, C++ streams and dlopen too, which replacing libc's functions would miss.
 */
#pragma once

#define ENTRY_SLOT %gs:24
#define CALL_NUMBERS 512

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <sys/syscall.h>

/* These affect the calling thread. A thread or process that it starts is intercepted too. */
void start_intercepting(void);
void stop_intercepting(void);

/* Makes a system call that the helper does not see. An error is a negative result. */
long call_gramine(long number, const long arguments[6]);
#define GRAMINE(name, ...) call_gramine(SYS_##name, (const long[6]){__VA_ARGS__})

/* entry.S gives `handle_call` the calls that are marked in `is_handled`. */
extern const bool is_handled[CALL_NUMBERS];
long handle_call(long number, const long arguments[6]);
#endif
