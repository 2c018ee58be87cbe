/* Every signal of the loader's comes here first, to become an AEX if it hit the enclave. */
#pragma once

/* Installs the handler, and measures how long a trap takes on this host. */
void traps_start(void);
