/* A fault on a heap page that is untouched or outside the EPC pays the profile's price. */
#pragma once

#include "host.h"

/* Returns true if the fault was ours, in which case the instruction can be tried again. */
bool paging_fault(uint64_t address, const ucontext_t* context);
