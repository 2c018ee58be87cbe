/* This part hands an ENCLU instruction to the code for its leaf. */
#pragma once

#include "host.h"

/* Performs the ENCLU at RIP. Returns false where hardware raises a general protection fault. */
bool enclu(ucontext_t* context);
