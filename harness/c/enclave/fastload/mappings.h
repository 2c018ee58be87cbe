/* Serves mmap. As in Gramine, a mapping is a copy in the enclave that is filled at once. */
#pragma once
#include "inputs.h"

long map_input(struct input* input, uintptr_t address, size_t length, int protection, int flags,
               uint64_t offset);

/*
 * Gramine takes these copies for anonymous memory, which MADV_DONTNEED would fill with zeros.
 * So the helper remembers where they are, until one call unmaps all of a copy.
 */
bool overlaps_mapping(uintptr_t start, size_t length);
void forget_mappings(uintptr_t start, size_t length);
