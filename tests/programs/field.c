/* Programs with the causes that people have reported to Gramine. Usage: field CAUSE N [M]. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long n, m;
static sem_t turns[64];
static pthread_barrier_t together;
static volatile long sink;

static void compute(long steps) {
    for (long i = 0; i < steps; i++)
        sink += i;
}

/* Passes a token round a ring of threads m times, allocating on the way. */
static void* ring_member(void* argument) {
    long self = (long)argument;
    void* volatile block = malloc(100);
    pthread_barrier_wait(&together);
    for (long i = 0; i < m; i++) {
        sem_wait(&turns[self]);
        sem_post(&turns[(self + 1) % n]);
    }
    free(block);
    return NULL;
}

static void ring(void) {
    pthread_t threads[64];
    pthread_barrier_init(&together, NULL, n);
    for (long i = 0; i < n; i++)
        sem_init(&turns[i], 0, i == 0);
    for (long i = 0; i < n; i++)
        if (pthread_create(&threads[i], NULL, ring_member, (void*)i))
            exit(1);
    for (long i = 0; i < n; i++)
        pthread_join(threads[i], NULL);
}

static void transfer(int flags) {
    static char block[1 << 20];
    int fd = open(flags & O_CREAT ? "out" : "data", flags, 0600);
    for (long i = 0; i < n; i++)
        if ((flags & O_CREAT ? write(fd, block, m) : read(fd, block, m)) != m)
            exit(1);
    close(fd);
}

static void* nothing(void* unused) {
    return unused;
}

int main(int argc, char** argv) {
    const char* cause = argv[1];
    n = atol(argv[2]), m = argc > 3 ? atol(argv[3]) : 0;
    if (!strcmp(cause, "compute")) {
        compute(n * 1000000);
    } else if (!strcmp(cause, "ring")) {
        ring();
    } else if (!strcmp(cause, "openmp")) {
#pragma omp parallel
        compute(1000);
    } else if (!strcmp(cause, "read") || !strcmp(cause, "write")) {
        transfer(*cause == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC);
    } else if (!strcmp(cause, "sweep")) {
        volatile char* memory = malloc(n << 20);
        for (long i = 0; i < m * (n << 8); i++)
            memory[i % (n << 8) * 4096]++;
    }
    for (long i = 0; i < n; i++) {
        pthread_t thread;
        long number = SYS_getpid;
        if (!strcmp(cause, "churn") && !pthread_create(&thread, NULL, nothing, NULL))
            pthread_join(thread, NULL);
        else if (!strcmp(cause, "raw"))
            __asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11");
        else if (!strcmp(cause, "libc"))
            sink += getppid();
        else if (!strcmp(cause, "clock"))
            sink += clock_gettime(CLOCK_MONOTONIC, &(struct timespec){0});
        else if (!strcmp(cause, "fork") && (fork() ? wait(NULL) < 0 : 1))
            _exit(0);
    }
    return 0;
}
