/* Unwinds the copy of a stack that a perf sample holds, for exitcost/tracing/sampled.py. */
#include "../stacks/stacks.h"

/* A part of the sampled process's memory. Generated code has no `bytes`, and reads as zeros. */
struct region {
    uint64_t start, size;
    const char* bytes;
};
static struct region stack;
static const struct region* regions;
static size_t region_count;

static bool read_region(const struct region* region, uint64_t address, void* buffer, size_t size) {
    uint64_t offset = address - region->start;
    if (offset >= region->size || size > region->size - offset)
        return false;
    if (region->bytes)
        memcpy(buffer, region->bytes + offset, size);
    else
        memset(buffer, 0, size);
    return true;
}

bool peek(uint64_t address, void* buffer, size_t size) {
    bool found = read_region(&stack, address, buffer, size);
    for (size_t i = region_count; i-- && !found;)
        found = read_region(&regions[i], address, buffer, size);
    return found;
}

bool table_reserve(size_t size) {
    return size <= TABLE_BYTES;
}

/* The later of two regions wins. They must stay in place until the next call. */
__attribute__((visibility("default"))) void use_regions(const struct region* all, size_t count) {
    static uint64_t memory[TABLE_BYTES / sizeof(uint64_t)];
    if (!table)
        table_start(memory, sizeof(struct table));
    regions = all, region_count = count;
    modules_forget();
}

/* Gives an address in each function, the innermost first. */
__attribute__((visibility("default"))) size_t unwind_sample(uint64_t rip, uint64_t rsp,
                                                            uint64_t rbp, const char* bytes,
                                                            size_t size, uint64_t* functions,
                                                            size_t room) {
    struct registers registers = {rip, rsp, rbp};
    stack = (struct region){rsp, size, bytes};
    size_t count = 0;
    for (; registers.rip && count < room; count++)
        functions[count] = unwind(&registers, !count).function;
    return count;
}
