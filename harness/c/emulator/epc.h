/*
 * This model knows which pages of the heap are in the EPC. It makes the others inaccessible, so
 * that using them faults. The oldest resident pages leave first.
 *
 * Every resident granule can be a mapping of its own, and Linux allows 65,530 mappings. So the
 * granule grows with the EPC, which bounds the mappings whatever the working set.
 */
#pragma once

#include "host.h"

enum page_state { UNTOUCHED, RESIDENT, EVICTED };
struct epc_arrival {
    enum page_state was;
    uint64_t pages; /* Hardware would have faulted on this many. */
    bool swapped;   /* Hardware would have had to swap them in. */
};

void epc_start(uint64_t heap_start, uint64_t heap_end);
/* Tells whether the address is in the modelled heap. All other pages count as resident. */
bool epc_covers(uint64_t address);
enum page_state epc_state(uint64_t address);
/* Makes the granule at a covered address resident, and evicts another if the EPC is full. */
struct epc_arrival epc_bring_in(uint64_t address);
