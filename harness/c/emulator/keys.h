/* EREPORT and EGETKEY derive keys from what hardware derives them from, but with no secret. */
#pragma once

#include "host.h"

/* Each returns false where hardware would raise a general protection fault. */
bool ereport(ucontext_t* context);
bool egetkey(ucontext_t* context);
