/* A whole stack. From the innermost call of a Python interpreter outwards, it is Python's. */
#include "stacks.h"

entry_id add_frames(entry_id parent, const struct frame* innermost_first, size_t count) {
    while (count--)
        parent = table_child(parent, ENTRY_FRAME, innermost_first[count].header,
                             innermost_first[count].offset);
    return parent;
}

entry_id program_frames(entry_id parent, struct registers registers, bool interrupted,
                        const struct python* pythons, uint64_t fs) {
    struct frame frames[DEEPEST];
    size_t count = 0;
    for (; registers.rip && count < DEEPEST; count++) {
        frames[count] = unwind(&registers, interrupted && !count);
        entry_id interpreted = python_frames(parent, pythons, frames[count], fs);
        if (interpreted)
            return add_frames(interpreted, frames, count);
    }
    return add_frames(parent, frames, count);
}
