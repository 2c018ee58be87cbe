#include "record_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../tools/stacks/stacks.h"
#include "host.h"

#define GROWTH (256 << 10)

struct control* control;
struct record* record;
static int record_fd;

bool table_reserve(size_t size) {
    static size_t reserved;
    if (size > reserved && !host_call(SYS_fallocate, record_fd, 0, 0, size + GROWTH, 0))
        reserved = size + GROWTH;
    return size <= reserved;
}

static void* map_shared(int fd, size_t size) {
    void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        die("cannot write its record; free some space in the temporary folder");
    return memory;
}

bool record_file_open(const char* directory, bool is_child) {
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/recording", directory);
    int fd = open(path, O_RDWR);
    if (fd < 0)
        return false;
    control = map_shared(fd, sizeof(*control));
    close(fd);
    snprintf(path, sizeof(path), "%s/record-%d-XXXXXX", directory, getpid());
    record_fd = mkostemp(path, O_CLOEXEC);
    record = map_shared(table_reserve(sizeof(*record)) ? record_fd : -1, TABLE_BYTES);
    *record = (struct record){.pid = getpid(), .parent_pid = getppid(), .is_child = is_child};
    return true;
}
