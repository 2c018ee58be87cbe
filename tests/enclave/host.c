/*
 * A loader that uses the driver as Gramine's does, with raw system calls.
 * Usage: host libpal init IMAGE STEP..., where a step is "name", "name:a" or "name:a:b".
 * Each step prints one line.
 */
#include <asm/prctl.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "../../harness/c/emulator/sgx.h"
#include "scenarios.h"

/* The image is a page of this, then a page for the SECS, one for SIGSTRUCT, and the content. */
struct image {
    uint64_t first_tcs, count;
    struct {
        uint64_t offset, length, secinfo, measured, content;
    } segments[];
};

void enter(uint64_t rdi, const void* rsi, uint64_t tcs);
extern char exit_pointer[];
__asm__("enter: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; push %rdx\n"
        "    lea 2f(%rip), %rdx\n"
        "1:  mov (%rsp), %rbx; lea exit_pointer(%rip), %rcx; movq $2, %rax; enclu\n"
        "    pop %rdx; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n"
        "2:  call serve; mov %rax, %rdi; jmp 1b\n"
        "exit_pointer: enclu");

static long device;
static const struct image* image;
static __thread uint64_t own_tcs, seen[2], resumed;
static __thread int last_signal;
static volatile int storming;

/* Uses thread-local storage, so it works only if the host's FS came back. */
uint64_t serve(uint64_t number, uint64_t argument) {
    return own_tcs && number == 7 ? argument + 1 : 0;
}

static void on_signal(int signal, siginfo_t* info, void* context) {
    (void)info;
    if (((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP] != (greg_t)exit_pointer) {
        if (signal != SIGCONT)
            _exit(100 + signal);
        return;
    }
    last_signal = signal, resumed++;
    enter((uint64_t)seen, (void*)(signal == SIGCONT ? 0L : 2L), own_tcs);
    if (signal == SIGSEGV && seen[1] >> 40) {
        printf("jumped to %#lx\n", seen[1]);
        exit(0);
    }
}

static long call(long number, long a, long b, long c, long d, long e) {
    long result = syscall(number, a, b, c, d, e, 0L);
    if (result < 0) {
        perror("host");
        exit(1);
    }
    return result;
}

static void load(const char* path) {
    int fd = open(path, O_RDONLY);
    struct stat status;
    fstat(fd, &status);
    const char* file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    const struct secs* secs = (const void*)(file + PAGE);
    const char* zeros = mmap(NULL, secs->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    image = (const void*)file;
    device = call(SYS_open, (long)"/dev/sgx_enclave", O_RDWR | O_CLOEXEC, 0, 0, 0);
    call(SYS_mmap, HEAP, secs->size - HEAP, 7, MAP_SHARED | MAP_FIXED_NOREPLACE, device);
    call(SYS_ioctl, device, SGX_IOC_ENCLAVE_CREATE, (long)&secs, 0, 0);
    for (uint64_t i = 0; i < image->count; i++) {
        __auto_type segment = image->segments[i];
        struct sgx_enclave_add_pages add = {
            (uint64_t)(segment.content ? file + segment.content : zeros), segment.offset,
            segment.length, (uint64_t)&segment.secinfo, segment.measured, 0};
        for (; add.length; add.offset += add.count, add.length -= add.count)
            call(SYS_ioctl, device, SGX_IOC_ENCLAVE_ADD_PAGES, (long)&add, 0, 0);
    }
    const char* sigstruct = file + 2 * PAGE;
    call(SYS_ioctl, device, SGX_IOC_ENCLAVE_INIT, (long)&sigstruct, 0, 0);
}

static void become_thread(uint64_t index) {
    own_tcs = image->first_tcs + index * PAGE;
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 17), .ss_size = 1 << 17}, NULL);
}

static void* second_thread(void* request) {
    become_thread(1);
    enter(OCALLS, request, own_tcs);
    return NULL;
}

static void* storm(void* target) {
    while (storming) {
        pthread_kill(*(pthread_t*)target, SIGCONT);
        usleep(20);
    }
    return NULL;
}

/* Like one of Gramine's RPC threads, which block all signals and then call the driver. */
static void* call_driver(void* request) {
    uint64_t all = ~0UL, *words = request;
    call(SYS_rt_sigprocmask, SIG_SETMASK, (long)&all, 0, 8, 0);
    call(SYS_ioctl, device, words[0], (long)(words + 1), 0, 0);
    return NULL;
}

static void on_rpc_thread(uint64_t number, uint64_t address, uint64_t value) {
    uint64_t words[] = {number, address, PAGE, value, 0, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, call_driver, words);
    pthread_join(thread, NULL);
}

/* Asks as Gramine does, and returns the size of the response. It runs only on the emulator. */
static uint32_t ask_for_target_info(int by_file) {
    struct sockaddr_un address = {AF_UNIX, "\0sgx_aesm_socket_base"};
    if (by_file)
        strcpy(address.sun_path, "/var/run/aesmd/aesm.socket");
    uint32_t size = 0;
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (void*)&address, sizeof(address)) || write(fd, "\2\0\0\0\x7a\0", 6) != 6 ||
        read(fd, &size, sizeof(size)) != sizeof(size))
        return 0;
    return size;
}

static int enclave_step(const char* name, struct request* request) {
    static const char* const names[] = {"ocalls", "syscall", "read",   "jump",   "port",  "keys",
                                        "spin",   "scan",    "random", "accept", "cpuid", "write"};
    for (uint64_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        if (!strcmp(name, names[i])) {
            last_signal = seen[0] = seen[1] = resumed = 0;
            enter(i, request, own_tcs);
            printf("%lu %d %#lx %#lx %lu ", request->result, last_signal, seen[0], seen[1], resumed);
            for (int n = 0; i == KEYS && n < 464; n++)
                printf("%02x", request->bytes[n]);
            return 1;
        }
    }
    return 0;
}

int main(int argc, char** argv, char** envp) {
    load(argv[3]);
    become_thread(0);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGILL, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    static pthread_t self, other;
    self = pthread_self();
    for (int i = 4; i < argc; i++) {
        char name[16];
        struct request request = {0};
        sscanf(argv[i], "%15[a-z]:%li:%li", name, &request.a, &request.b);
        if (enclave_step(name, &request)) {
        } else if (!strcmp(name, "threads")) {
            struct request second = request;
            pthread_create(&other, NULL, second_thread, &second);
            enter(OCALLS, &request, own_tcs);
            pthread_join(other, NULL);
            printf("%lu %lu", request.result, second.result);
        } else if (!strcmp(name, "storm")) {
            storming = 1;
            pthread_create(&other, NULL, storm, &self);
        } else if (!strcmp(name, "restrict")) {
            on_rpc_thread(SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS, request.a, request.b);
        } else if (!strcmp(name, "trim")) {
            on_rpc_thread(SGX_IOC_ENCLAVE_MODIFY_TYPES, request.a, PT_TRIM);
        } else if (!strcmp(name, "remove")) {
            on_rpc_thread(SGX_IOC_ENCLAVE_REMOVE_PAGES, request.a, 0);
        } else if (!strcmp(name, "timers")) {
            char first;
            printf("%zd", read(open("/proc/self/timers", O_RDONLY), &first, 1));
        } else if (!strcmp(name, "aesm")) {
            printf("%u", ask_for_target_info(request.a));
        } else if (!strcmp(name, "env")) {
            for (char** variable = envp; *variable; variable++)
                printf("%s;", *variable);
        } else if (!strcmp(name, "child")) {
            fflush(stdout);
            if (!vfork())
                _exit(execl(argv[0], argv[0], argv[1], "child", argv[3], "ocalls:5", NULL));
            wait(NULL);
            continue;
        } else if (!strcmp(name, "wait")) {
            puts("waiting");
            fflush(stdout);
            pause();
        } else {
            return request.a;
        }
        putchar('\n');
    }
    return 0;
}
