/* The page map (the EPCM) has a byte for each page, and the host's protections enforce it. */
#pragma once

#include "host.h"
#include "sgx.h"

enum page_flags { PAGE_RWX = 7, PAGE_VALID = 8, PAGE_TCS = 16, PAGE_TRIM = 32, PAGE_CHANGED = 64 };
/* A process has one enclave. */
extern struct secs enclave;

/* Makes an empty page map for `enclave`, and returns false if there is no memory for it. */
bool pages_create(void);
bool in_enclave(uint64_t address, uint64_t size);
/* Returns the flags of the page at `address`, which must be in the enclave. */
uint8_t* page_entry(uint64_t address);
void pages_protect(uint64_t address, uint64_t size);
