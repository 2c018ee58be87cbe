/* stubs.S shares these offsets with the C code, which checks them in fastpath.c. */
#pragma once

#define THREAD_GS 0
#define THREAD_FS 8
#define THREAD_HOST_GS 16
#define THREAD_HOST_FS 24
#define THREAD_AEP 32
#define THREAD_RETURN 40
#define THREAD_ENTRY 48
#define THREAD_GPR 56
#define THREAD_CSSA 64
#define THREAD_FAST 68
#define THREAD_SURCHARGE 72
#define THREAD_RESULT 80

#define GPR_URSP 144
#define GPR_URBP 152

#define COUNTER_OCALLS 0
#define OCALL_KINDS 64
#define COUNTER_EENTER (8 * OCALL_KINDS)
#define COUNTER_OWN_TICKS (COUNTER_EENTER + 8)

/* Software cannot read a real TCS, so its last word is free to point at our `struct thread`. */
#define TCS_THREAD 4088
#define THREAD_SLOTS 8192

/* These numbers are the same in every Gramine from 1.4 to 1.9. */
#define OCALL_CPUID 3
#define OCALL_RECV 31
#define OCALL_SEND 32
