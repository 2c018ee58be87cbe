/*
 * Reads the file "big" in the way that its argument names, and writes what it got. With no
 * argument it tries every way that should work, and prints a checksum for each.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned char buffer[1 << 20];

static void show(const char* way, const unsigned char* bytes, long count) {
    unsigned sum = 0;
    assert(count >= 0);
    for (long i = 0; i < count; i++)
        sum = sum * 31 + bytes[i];
    printf("%s %ld %x\n", way, count, sum);
    fflush(stdout);
}

static long raw_call(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static void* add_up(void* descriptor) {
    unsigned char piece[1000];
    long sum = 0;
    for (long count; (count = read((long)descriptor, piece, sizeof(piece))) != 0;) {
        assert(count > 0);
        while (count--)
            sum += piece[count];
    }
    return (void*)sum;
}

static void* wait_in_read(void* unused) {
    (void)unused;
    int ends[2];
    assert(!pipe(ends));
    return (void*)read(ends[0], buffer, 1);
}

static void with_threads(void) {
    pthread_t threads[2];
    void* sums[2];
    long descriptor = open("big", O_RDONLY);
    for (int i = 0; i < 2; i++)
        assert(!pthread_create(&threads[i], NULL, add_up, (void*)descriptor));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], &sums[i]);
    assert(!pthread_create(threads, NULL, wait_in_read, NULL));
    usleep(20000);
    pthread_cancel(threads[0]);
    pthread_join(threads[0], NULL);
    printf("threads %ld\n", (long)sums[0] + (long)sums[1]);
}

static void with_metadata(int descriptor) {
    struct stat by_name, by_descriptor;
    int unread, listed = 0;
    assert(!stat("big", &by_name) && !fstat(descriptor, &by_descriptor));
    assert(S_ISREG(by_descriptor.st_mode) && by_name.st_ino == by_descriptor.st_ino);
    assert(!access("big", R_OK) && write(descriptor, "x", 1) < 0);
    assert((fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY);
    assert(!ioctl(descriptor, FIONREAD, &unread));
    DIR* folder = opendir(".");
    for (struct dirent* entry; (entry = readdir(folder));)
        if (!strcmp(entry->d_name, "big") && entry->d_type == DT_REG)
            listed++;
    printf("sizes %ld %ld %d, listed %d\n", by_name.st_size, by_descriptor.st_size, unread, listed);
    show("openat", buffer, read(openat(dirfd(folder), "other/../big", O_RDONLY), buffer, 5000));
    show("namesake", buffer, read(open("other/big", O_RDONLY), buffer, 5000));
}

static void in_every_way(char* program) {
    int descriptor = open("big", O_RDONLY), out[2];
    show("read", buffer, read(descriptor, buffer, 10000));
    show("dup", buffer, read(dup(descriptor), buffer, 1));
    show("pread", buffer, pread(descriptor, buffer, 9000, 4095));
    struct iovec parts[] = {{buffer, 3}, {buffer + 3, 8000}};
    show("readv", buffer, readv(descriptor, parts, 2));
    with_metadata(descriptor);
    assert(!pipe(out) && sendfile(out[1], descriptor, NULL, 6000) == 6000);
    show("sendfile", buffer, read(out[0], buffer, 6000));
    long size = lseek(descriptor, -7, SEEK_END) + 7;
    show("end", buffer, read(descriptor, buffer, 100));
    show("beyond", buffer, read(descriptor, buffer, 100));
    show("stdio", buffer, fread(buffer, 1, sizeof(buffer), fopen("./big", "r")));
    show("mapped stdio", buffer, fread(buffer, 1, sizeof(buffer), fopen("big", "rm")));
    unsigned char* mapped = mmap(NULL, size - 8192, PROT_READ, MAP_SHARED, descriptor, 8192);
    madvise(mapped, 8192, MADV_DONTNEED);
    show("mmap", mapped, size - 8192);
    void* library = dlopen("./libpart.so", RTLD_NOW);
    assert(library);
    show("dlopen", dlsym(library, "word"), 4);
    with_threads();
    lseek(descriptor, 12345, SEEK_SET);
    fflush(stdout);
    if (!fork()) {
        show("fork", buffer, read(descriptor, buffer, 100));
        show("mapped in child", mapped, size - 8192);
        dup2(descriptor, 0);
        execl("./missing", "missing", NULL);
        show("after a failed exec", buffer, read(0, buffer, 100));
        execl(program, program, "inherited", NULL);
    }
    int status;
    assert(wait(&status) > 0 && status == 0);
}

static int copy_out(long count) {
    if (count < 0)
        fprintf(stderr, "%s\n", strerror(errno));
    return count < 0 || write(1, buffer, count) != count;
}

static int in_one_way(const char* way) {
    if (!strcmp(way, "inherited")) {
        show("exec", buffer, read(0, buffer, 5000));
        show("reopened", buffer, read(open("/dev/stdin", O_RDONLY), buffer, 5000));
        return 0;
    }
    int descriptor = open("big", O_RDONLY);
    if (descriptor < 0)
        return copy_out(-1);
    if (!strcmp(way, "round")) {
        long own = raw_call(SYS_open, (long)"big", O_RDONLY, 0);
        long host = open("/exitcost/fast_load/00.host", O_RDONLY);
        printf("%ld %ld %ld %d %d\n", own < 0 ? own : raw_call(SYS_read, own, (long)buffer, 9),
               raw_call(SYS_read, descriptor, (long)buffer, 9), host < 0 ? 0 : read(host, buffer, 9),
               open("big", O_WRONLY), rename("big", "moved"));
        return 0;
    }
    if (!strcmp(way, "mmap")) {
        long size = lseek(descriptor, 0, SEEK_END);
        void* mapped = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (mapped != MAP_FAILED)
            memcpy(buffer, mapped, size);
        return copy_out(mapped == MAP_FAILED ? -1 : size);
    }
    for (long count; (count = read(descriptor, buffer, 4096)) != 0;) {
        if (copy_out(count))
            return 1;
        if (!strcmp(way, "pause") && lseek(descriptor, 0, SEEK_CUR) == 4096)
            getchar();
    }
    return 0;
}

int main(int argc, char** argv) {
    if (argc > 1)
        return in_one_way(argv[1]);
    in_every_way(argv[0]);
}
