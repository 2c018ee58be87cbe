/*
 * Preloaded into strace, to note the stack of each system call that it logs. strace's own -k is
 * far slower and knows no Python. exitcost/tracing/stacks.py sets up the folder and reads it.
 */
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#include "../stacks/stacks.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLONE3 435 /* older headers lack it */
#define OWN_DESCRIPTOR 9 /* that this library was loaded through */
#define RESERVED_AT_ONCE (256 << 10)

/* From this byte of strace's log on, the thread has this stack or runs this command. */
struct note {
    uint64_t position;
    uint32_t thread;
    entry_id entry;
};

static long (*real_ptrace)(enum __ptrace_request, ...);
static int folder, notes, table_file;
static struct python pythons[PYTHONS];
static pid_t stopped;
static uint64_t stops;

static struct page {
    uint64_t address, stop;
    char bytes[PAGE_SIZE];
} pages[256];

bool peek(uint64_t address, void* buffer, size_t size) {
    for (size_t done = 0, step; done < size; done += step) {
        uint64_t start = (address + done) & PAGE_MASK, within = address + done - start;
        struct page* page = &pages[start / PAGE_SIZE % COUNT_OF(pages)];
        if (page->address != start || page->stop != stops) {
            struct iovec ours = {page->bytes, PAGE_SIZE}, theirs = {(void*)start, PAGE_SIZE};
            if (process_vm_readv(stopped, &ours, 1, &theirs, 1, 0) != PAGE_SIZE)
                return false;
            page->address = start, page->stop = stops;
        }
        step = size - done < PAGE_SIZE - within ? size - done : PAGE_SIZE - within;
        memcpy((char*)buffer + done, page->bytes + within, step);
    }
    return true;
}

bool table_reserve(size_t size) {
    static size_t reserved;
    for (; reserved < size; reserved += RESERVED_AT_ONCE)
        if (posix_fallocate(table_file, reserved, RESERVED_AT_ONCE))
            return false;
    return true;
}

static const char* own_file(const char* name) {
    static char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", stopped, name);
    return path;
}

static size_t read_file(const char* path, void* buffer, size_t room) {
    int file = openat(folder, path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(file, buffer, room);
    close(file);
    return size < 0 ? 0 : size;
}

/*
 * All processes share what is known of modules, since Linux places their code at random. That
 * fails where it does not: for two programs with their headers, or linkers, at the same address.
 */
static bool shares_addresses(void) {
    static struct {
        uint64_t address, program;
        uint32_t epoch;
    } claims[1021];
    Elf64_auxv_t vector[64];
    struct stat program = {0};
    stat(own_file("exe"), &program);
    bool shares = false;
    for (size_t i = read_file(own_file("auxv"), vector, sizeof(vector)) / sizeof(*vector); i--;) {
        uint64_t address = vector[i].a_un.a_val;
        if (!address || (vector[i].a_type != AT_PHDR && vector[i].a_type != AT_BASE))
            continue;
        __auto_type claim = &claims[address % COUNT_OF(claims)];
        shares |= claim->epoch == modules_epoch && claim->address == address &&
                  claim->program != program.st_ino;
        claim->address = address, claim->program = program.st_ino, claim->epoch = modules_epoch;
    }
    return shares;
}

static void forget(void) {
    modules_forget();
    shares_addresses();
}

static entry_id command(void) {
    static char text[4096];
    forget();
    size_t size = read_file(own_file("cmdline"), text, sizeof(text));
    return table_child(0, ENTRY_PROCESS, table_text(text, size), 0);
}

/* libc has no rules to unwind the calls that start a thread, and vfork keeps its caller in RDI. */
static struct registers registers_of(const struct user_regs_struct* now) {
    if (now->orig_rax == SYS_vfork && peek_word(now->rdi))
        return (struct registers){now->rdi, now->rsp, now->rbp};
    if (now->orig_rax == CLONE3 || (now->orig_rax == SYS_clone && now->rsi))
        return (struct registers){peek_word(now->rsp), now->rsp + 8, now->rbp};
    return (struct registers){now->rip, now->rsp, now->rbp};
}

static void look_at(pid_t thread) {
    struct user_regs_struct now;
    if (real_ptrace(PTRACE_GETREGS, thread, NULL, &now) || (long)now.orig_rax < 0)
        return;
    bool enters = (long)now.rax == -ENOSYS, switched = thread != stopped;
    bool executes = now.orig_rax == SYS_execve || now.orig_rax == SYS_execveat;
    stopped = thread, stops++;
    if (switched && shares_addresses())
        forget();
    if (!enters && now.orig_rax == SYS_mmap && now.rdx & PROT_EXEC && !(now.r10 & MAP_ANONYMOUS))
        forget();
    if (!enters && (!executes || now.rax))
        return;
    struct note note = {.thread = thread};
    if (!enters)
        note.entry = command();
    else if (!executes)
        note.entry = program_frames(0, registers_of(&now), false, pythons, now.fs_base);
    struct stat log;
    note.position = fstatat(folder, "trace", &log, 0) ? 0 : log.st_size;
    if (write(notes, &note, sizeof(note)) != sizeof(note))
        table->full = true;
}

/* strace has written what it knows of a call by the time that it lets the thread go on. */
__attribute__((visibility("default"))) long ptrace(enum __ptrace_request request, ...) {
    va_list arguments;
    va_start(arguments, request);
    pid_t thread = va_arg(arguments, pid_t);
    void *address = va_arg(arguments, void*), *data = va_arg(arguments, void*);
    va_end(arguments);
    if (table && request == PTRACE_SYSCALL) {
        int error = errno;
        look_at(thread);
        errno = error;
    }
    return real_ptrace(request, thread, address, data);
}

__attribute__((constructor)) static void start(void) {
    close(OWN_DESCRIPTOR);
    real_ptrace = dlsym(RTLD_NEXT, "ptrace");
    folder = open(getenv("EXITCOST_STACKS") ?: "", O_PATH | O_CLOEXEC);
    notes = openat(folder, "notes", O_WRONLY | O_APPEND | O_CLOEXEC);
    table_file = openat(folder, "table", O_RDWR | O_CLOEXEC);
    read_file("pythons", pythons, sizeof(pythons));
    void* memory = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, table_file, 0);
    if (memory != MAP_FAILED && table_reserve(sizeof(struct table)))
        table_start(memory, sizeof(struct table));
}
