/* With SGX2, a running enclave can add, change and remove pages. */
#pragma once

#include "host.h"
#include "sgx.h"

/* These are the driver's ioctls. Each returns 0 or a negative errno. */
long edmm_restrict_permissions(struct sgx_enclave_restrict_permissions* request);
long edmm_modify_types(struct sgx_enclave_modify_types* request);
long edmm_remove_pages(struct sgx_enclave_remove_pages* request);
/* These two return false where hardware would raise a general protection fault. */
bool eaccept(ucontext_t* context);
bool emodpe(ucontext_t* context);
