/*
 * A key-value store of a chosen size, which takes each request with one system call as a server
 * would. Usage: kvstore MB REQUESTS. The requests are read from the file `requests`.
 */
#include <fcntl.h>
#include <unistd.h>

#include "measure.h"

struct slot {
    uint64_t key, value;
};

static struct slot* find(struct slot* table, size_t slots, uint64_t key) {
    uint64_t hash = key * 0x9e3779b97f4a7c15;
    size_t index = (hash ^ hash >> 32) % slots;
    while (table[index].key && table[index].key != key)
        index = (index + 1) % slots;
    return &table[index];
}

int main(int argc, char** argv) {
    require(argc == 3, "usage: kvstore MB REQUESTS");
    size_t size = atol(argv[1]) * MB, slots = size / sizeof(struct slot);
    long requests = atol(argv[2]);
    require(requests > 0 && (size_t)requests < slots, "more requests than slots");
    struct slot* table = memset(allocate(size), 0, size);
    int fd = open("requests", O_RDONLY);
    uint64_t checksum = 0, key;

    double began = now();
    for (long i = 0; i < requests; i++) {
        require(read(fd, &key, sizeof(key)) == sizeof(key), "requests");
        struct slot* slot = find(table, slots, key);
        slot->key = key;
        checksum += slot->value += i;
    }
    report("request_us", 0, (now() - began) / requests * 1e6);
    printf("%lu\n", checksum);
    return 0;
}
