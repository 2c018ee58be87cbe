/*
 * stopwatch EXPORT COMMAND...: times one run where there is no usable hyperfine, over the same
 * span as hyperfine does, and writes the figures in the JSON of hyperfine 1.
 */
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double seconds(struct timeval time) {
    return time.tv_sec + time.tv_usec / 1e6;
}

int main(int argc, char** argv) {
    if (argc < 3)
        return 2;
    pid_t child;
    int status;
    struct rusage usage;

    double began = now();
    int error = posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ);
    if (error) {
        fprintf(stderr, "%s: %s\n", argv[2], strerror(error));
        return 127;
    }
    if (wait4(child, &status, 0, &usage) < 0) {
        perror("stopwatch");
        return 1;
    }
    double wall = now() - began;

    FILE* export = fopen(argv[1], "w");
    if (export)
        fprintf(export,
                "{\"results\": [{\"times\": [%.9f], \"user\": %.6f, \"system\": %.6f, "
                "\"exit_codes\": [%d]}]}\n",
                wall, seconds(usage.ru_utime), seconds(usage.ru_stime),
                WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    if (!export || fclose(export)) {
        perror(argv[1]);
        return 1;
    }
    return 0;
}
