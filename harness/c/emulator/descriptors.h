/* This part finds the file or socket of an OCALL, whose first argument is a path or an fd. */
#pragma once

#include "../tools/stacks/stacks.h"

#define OCALL_OPEN 4

/* Returns the ENTRY_FILE at the table's root that an OCALL is about, or 0 if there is none. */
entry_id file_of_ocall(uint64_t ocall, uint64_t arguments);
/* Remembers which file a descriptor of the host stands for. */
void file_opened(long fd, entry_id file);
