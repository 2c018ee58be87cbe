#include "counters.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "host.h"
#include "sgx.h"

static struct counters unreported;
struct counters* counters = &unreported;

void counters_open(const char* directory) {
#define NAME(name) #name " "
    static const char names[] = COUNTERS(NAME);
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/counts-%d-XXXXXX", directory, getpid());
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return; /* A daemon that outlived `exitcost emulate` still has to be able to fork. */
    char* file = MAP_FAILED;
    if (fd >= 0 && posix_fallocate(fd, 0, 2 * PAGE) == 0)
        file = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        die("cannot write its counts; free some space in the temporary folder");
    close(fd);
    memcpy(file, names, sizeof(names));
    counters = (struct counters*)(file + PAGE);
}

uint64_t user_ns(void) {
    struct rusage used = {0};
    host_call(SYS_getrusage, RUSAGE_SELF, (long)&used, 0, 0, 0);
    return used.ru_utime.tv_sec * 1000000000UL + used.ru_utime.tv_usec * 1000UL;
}

/* Gramine never waits for its child processes, so their CPU time reaches no other account. */
void counters_close(void) {
    counters->cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    counters->user_ns = user_ns();
}

void count(uint64_t* counter, uint64_t amount) {
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}
