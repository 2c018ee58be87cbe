#include "filter.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "aesm.h"
#include "counters.h"
#include "driver.h"
#include "host.h"
#include "sgx.h"
#include "signals.h"

#define LOAD(field, half) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4 * (half))
#define AND(mask) BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask)
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define SKIP_IF(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, count, 0)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define TRAP BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)
/* Traps the call `number` if (argument & mask) == value, and otherwise allows it. */
#define RULE(number, argument, mask, value) \
    SKIP_UNLESS(BPF_JEQ, number, 5), LOAD(args[argument], 0), AND(mask), \
        SKIP_UNLESS(BPF_JEQ, value, 1), TRAP, ALLOW

/* No such system call exists; our filter answers it with this error, so we can tell it is on. */
#define PROBE_CALL 0x3ffe
#define PROBE_ANSWER ENOTUNIQ

void filter_install(void) {
    struct sock_filter rules[] = {
        LOAD(instruction_pointer, 1),
        SKIP_IF(BPF_JGE, ENCLAVE_LIMIT >> 32, 1),
        TRAP,
        LOAD(nr, 0),
        SKIP_UNLESS(BPF_JEQ, PROBE_CALL, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | PROBE_ANSWER),
        LOAD(args[5], 0),
        SKIP_UNLESS(BPF_JEQ, OWN_CALL_MARK, 1),
        ALLOW,
        LOAD(nr, 0),
        RULE(SYS_open, 1, ~0U, O_RDWR | O_CLOEXEC),
        RULE(SYS_ioctl, 1, 0xff00, SGX_MAGIC << 8),
        RULE(SYS_rt_sigaction, 0, ~31U, 0),
        RULE(SYS_rt_sigprocmask, 0, ~SIG_SETMASK, SIG_BLOCK), /* either of the two */
        RULE(SYS_connect, 2, ~0U, sizeof(struct sockaddr_un)),
        RULE(SYS_exit_group, 0, 0, 0),
        SKIP_UNLESS(BPF_JEQ, SYS_mmap, 6), /* shared, at a fixed address where an enclave can be */
        LOAD(args[0], 1),
        SKIP_IF(BPF_JGE, ENCLAVE_LIMIT >> 32, 4),
        LOAD(args[3], 0),
        SKIP_UNLESS(BPF_JSET, MAP_SHARED, 2),
        SKIP_UNLESS(BPF_JSET, MAP_FIXED | MAP_FIXED_NOREPLACE, 1),
        TRAP,
        ALLOW,
    };
    struct sock_fprog program = {COUNT_OF(rules), rules};
    if (host_call(PROBE_CALL, 0, 0, 0, 0, 0) == -PROBE_ANSWER)
        return;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        host_call(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                  (long)&program, 0, 0))
        die("this host does not allow seccomp filters; use a Linux machine or VM that does");
}

static bool is_device(const char* path) {
    return !strcmp(path, "/dev/sgx_enclave") || !strcmp(path, "/dev/sgx/enclave");
}

long filter_handle(long number, ucontext_t* context) {
    long a = REG(context, RDI), b = REG(context, RSI), c = REG(context, RDX);
    long d = REG(context, R10), e = REG(context, R8);
    switch (number) {
        case SYS_open:
            if (is_device((const char*)a))
                return driver_open();
            break;
        case SYS_ioctl:
            if (driver_owns(a))
                return driver_ioctl(b, (void*)c);
            break;
        case SYS_connect:
            if (aesm_is_address((const void*)b))
                return aesm_connect(a);
            break;
        case SYS_mmap: return driver_owns(e) ? driver_mmap(a, b, d) : -ENODEV;
        case SYS_rt_sigaction: return signals_sigaction(a, (const void*)b, (void*)c);
        case SYS_rt_sigprocmask: return signals_set_mask(context, a, (const void*)b, (void*)c);
        case SYS_exit_group:
            driver_release();
            counters_close();
            break;
    }
    return host_call(number, a, b, c, d, e);
}
