/* This stand-in for /dev/sgx_enclave builds, measures and starts the enclave of this process. */
#pragma once

#include "host.h"

/* The functions that stand for system calls return what those would, or a negative errno. */
long driver_open(void);
bool driver_owns(long fd);
long driver_mmap(uint64_t address, uint64_t size, long flags);
long driver_ioctl(unsigned request, void* argument);
void driver_release(void);
