/*
 * Call stacks of an unmodified program, kept as a tree that grows only with distinct stacks.
 * It uses no thread-local storage and no heap. Its user supplies the two functions below, and
 * lets one thread in at a time. exitcost/symbols/table.py reads the result.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Copies the program's memory; false if any of it is not there. */
bool peek(uint64_t address, void* buffer, size_t size);
/* Makes the first `size` bytes of the table safe to write; false if it cannot. */
bool table_reserve(size_t size);

static inline uint64_t peek_word(uint64_t address) {
    uint64_t word;
    return peek(address, &word, sizeof(word)) ? word : 0;
}

/* table.c: entries one after another, each named by its offset. 0 is the root, or no text. */
#define TABLE_BYTES (16 << 20)
#define LONGEST_TEXT 16384
typedef uint32_t entry_id;
enum entry_type {
    ENTRY_TEXT = 1,
    ENTRY_FRAME,        /* its module's header, as a text, and a file offset */
    ENTRY_PYTHON_FRAME, /* its code, and an offset in the bytecode */
    ENTRY_PYTHON_CODE,  /* texts: its file and name; the child has its line table and first line */
    ENTRY_PROCESS,      /* text: the arguments of its execve, each with its NUL */
    ENTRY_SYSCALL,      /* its number */
    ENTRY_CHARGE,       /* what the time was spent on */
    ENTRY_FILE,         /* a text, and how to read it */
};
struct entry {
    entry_id parent;
    uint32_t type;
    uint32_t first, second; /* a text has its size in `first`, and its bytes follow `second` */
    uint64_t calls, exits, time;
};
struct table {
    uint64_t used, full;
};
extern struct table* table;
void table_start(void* memory, size_t header); /* zeroed, and beginning with a `struct table` */
struct entry* table_entry(entry_id id);
entry_id table_child(entry_id parent, enum entry_type type, uint32_t first, uint32_t second);
entry_id table_text(const void* bytes, size_t size);

/* modules.c: the programs and libraries in memory, found by their ELF headers. */
#define HEADER_BYTES 1024 /* enough to tell which file it was, with its build id if it has one */
struct module {
    uint64_t start, end; /* of its code */
    uint64_t bias, file_offset;
    uint64_t frame_table, frames; /* .eh_frame_hdr, or where there is none, .eh_frame */
    entry_id header;     /* 0 for generated code */
};
extern uint32_t modules_epoch;
const struct module* module_at(uint64_t address);
void modules_forget(void); /* after code was mapped, perhaps in the place of other code */

/* unwind.c */
#define DEEPEST 128
struct registers {
    uint64_t rip, rsp, rbp;
};
struct frame {
    uint64_t function; /* its first instruction if known, or else any */
    entry_id header;
    uint32_t offset;
};
/* Tells the innermost frame and steps out of it; `rip` is 0 after the last. */
struct frame unwind(struct registers* registers, bool interrupted);

/* python.c. Offsets within CPython's structures come from exitcost/symbols/python.py. */
struct python {
    uint8_t header[HEADER_BYTES];
    uint64_t runtime, evaluator; /* addresses, as linked */
    int64_t interpreters, threads, thread_id, frame, indirect;
    int64_t previous, code, instruction, owner, bytecode;
    int64_t file, name, first_line, lines, ascii, compact;
};
#define PYTHONS 4
/* Adds the frames of the thread with this FS base, if `frame` is an interpreter's; or gives 0. */
entry_id python_frames(entry_id parent, const struct python* pythons, struct frame frame,
                       uint64_t fs);

/* program.c: adds the frames from `registers` outwards. */
entry_id program_frames(entry_id parent, struct registers registers, bool interrupted,
                        const struct python* pythons, uint64_t fs);
entry_id add_frames(entry_id parent, const struct frame* innermost_first, size_t count);
