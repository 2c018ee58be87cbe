/* This part supplies peek(), with which stacks.h reads the enclave's memory. */
#pragma once

void peek_start(void);
