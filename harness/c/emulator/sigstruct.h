/* EINIT checks the enclave against its SIGSTRUCT, as hardware does. */
#pragma once

#include "sgx.h"

/* Returns why hardware would refuse to start this enclave, or NULL if it would start it. */
const char* sigstruct_problem(const struct sigstruct* sigstruct, const struct secs* secs);
