#include "mappings.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "entry.h"

#define PAGE 4096
#define MOST_MAPPINGS 4096

/* A slot is free if `start` is 0, and counts once `end` is set. */
static struct {
    _Atomic uintptr_t start, end;
} mappings[MOST_MAPPINGS];
static _Atomic int slots_used;

static uintptr_t end_of(uintptr_t start, size_t length) {
    return (start + length + PAGE - 1) / PAGE * PAGE;
}

static bool remember(uintptr_t start, size_t length) {
    for (int i = 0; i < MOST_MAPPINGS; i++) {
        uintptr_t unused = 0;
        if (atomic_compare_exchange_strong(&mappings[i].start, &unused, start)) {
            mappings[i].end = end_of(start, length);
            for (int used = slots_used; used <= i;)
                atomic_compare_exchange_strong(&slots_used, &used, i + 1);
            return true;
        }
    }
    return false;
}

bool overlaps_mapping(uintptr_t start, size_t length) {
    for (int i = 0; i < slots_used; i++)
        if (start < mappings[i].end && mappings[i].start < start + length)
            return true;
    return false;
}

void forget_mappings(uintptr_t start, size_t length) {
    for (int i = 0; i < slots_used; i++) {
        uintptr_t end = mappings[i].end;
        if (end && end <= end_of(start, length) && mappings[i].start >= start &&
            atomic_compare_exchange_strong(&mappings[i].end, &end, 0))
            mappings[i].start = 0;
    }
}

long map_input(struct input* input, uintptr_t address, size_t length, int protection, int flags,
               uint64_t offset) {
    if (offset % PAGE)
        return -EINVAL;
    if (flags & MAP_SHARED && protection & PROT_WRITE)
        return -EACCES;
    flags = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT)) | MAP_PRIVATE | MAP_ANONYMOUS;
    long start = GRAMINE(mmap, address, length, protection | PROT_READ | PROT_WRITE, flags, -1);
    if (start < 0)
        return start;
    forget_mappings(start, length);
    long result = read_input(input, (void*)start, end_of(0, length), offset);
    if (result >= 0)
        result = GRAMINE(mprotect, start, length, protection);
    if (result >= 0 && !remember(start, length))
        result = -ENOMEM;
    if (result >= 0)
        return start;
    GRAMINE(munmap, start, length);
    return result;
}
