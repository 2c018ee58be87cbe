/*
 * Gramine's loader asks Intel's AESM service for quotes, over a Unix socket. We send it to the
 * run's own quoting service (exitcost/emulation/quoting.py), so it never reaches a real AESM.
 */
#pragma once

#include <sys/un.h>

#include "host.h"

/* Remembers the socket of the quoting service. With NULL, every request for a quote fails. */
void aesm_start(const char* service);
/* Tells whether an address is one of the two at which the loader looks for AESM. */
bool aesm_is_address(const struct sockaddr_un* address);
/* Connects a socket to the quoting service. Returns 0 or a negative errno. */
long aesm_connect(long fd);
