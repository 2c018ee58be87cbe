/* The Python frames of a thread, read from the interpreter's own structures. */
#include "stacks.h"

#define CODES 4096
#define MOST_THREADS 8192
#define NEXT_THREAD 8
#define OBJECT_LENGTH 16
#define STRING_STATE 32
#define STRING_IS_ASCII 0x40
#define BYTES_START 32
#define OLD_LINE_TABLE (1U << 31) /* beside the first line: the format of 3.10 */
#define FIRST_FOREIGN_OWNER 3 /* such frames only mark where C called in */

static char text[LONGEST_TEXT];

static struct code {
    uint64_t address, name, lines;
    uint32_t epoch;
    entry_id entry;
} codes[CODES];

/* The first byte is the size of a character. */
static entry_id read_string(const struct python* python, uint64_t string) {
    uint64_t state = peek_word(string + STRING_STATE);
    text[0] = state >> 2 & 7;
    uint64_t size = peek_word(string + OBJECT_LENGTH) * text[0];
    uint64_t start = string + (state & STRING_IS_ASCII ? python->ascii : python->compact);
    return size && size < sizeof(text) && peek(start, text + 1, size) ? table_text(text, size + 1)
                                                                       : 0;
}

static entry_id read_code(const struct python* python, uint64_t address) {
    struct code* code = &codes[(address * 0x9e3779b97f4a7c15 >> 40) % CODES];
    uint64_t name = peek_word(address + python->name), lines = peek_word(address + python->lines);
    if (code->address != address || code->name != name || code->lines != lines ||
        code->epoch != modules_epoch) {
        entry_id file = read_string(python, peek_word(address + python->file));
        entry_id function = table_child(0, ENTRY_PYTHON_CODE, file, read_string(python, name));
        uint64_t size = peek_word(lines + OBJECT_LENGTH);
        size = size < sizeof(text) ? size : sizeof(text);
        entry_id line_table = peek(lines + BYTES_START, text, size) ? table_text(text, size) : 0;
        uint32_t first_line = peek_word(address + python->first_line);
        first_line |= python->bytecode < 0 ? OLD_LINE_TABLE : 0;
        entry_id entry = table_child(function, ENTRY_PYTHON_CODE, line_table, first_line);
        entry = file && !table->full ? entry : 0;
        *code = (struct code){address, name, lines, modules_epoch, entry};
    }
    return code->entry;
}

static uint64_t innermost_frame(const struct python* python, uint64_t bias, uint64_t fs) {
    uint64_t interpreter = peek_word(bias + python->runtime + python->interpreters);
    uint64_t thread = peek_word(interpreter + python->threads);
    for (int i = 0; thread && i < MOST_THREADS; i++, thread = peek_word(thread + NEXT_THREAD)) {
        if (peek_word(thread + python->thread_id) == fs) {
            uint64_t frame = peek_word(thread + python->frame);
            return python->indirect < 0 ? frame : peek_word(frame + python->indirect);
        }
    }
    return 0;
}

static entry_id add_thread(entry_id parent, const struct python* python, uint64_t frame) {
    struct {
        entry_id code;
        uint32_t offset;
    } found[DEEPEST];
    size_t count = 0;
    for (int i = 0; frame && i < DEEPEST; i++, frame = peek_word(frame + python->previous)) {
        if (python->owner >= 0 && (uint8_t)peek_word(frame + python->owner) >= FIRST_FOREIGN_OWNER)
            continue;
        uint64_t code = peek_word(frame + python->code) & ~7UL;
        uint64_t at = peek_word(frame + python->instruction);
        found[count].offset = python->bytecode < 0 ? 2 * at : at - code - python->bytecode;
        found[count].code = read_code(python, code);
        count += found[count].code != 0;
    }
    if (!count)
        return 0;
    while (count--)
        parent = table_child(parent, ENTRY_PYTHON_FRAME, found[count].code, found[count].offset);
    return parent;
}

entry_id python_frames(entry_id parent, const struct python* pythons, struct frame frame,
                       uint64_t fs) {
    for (const struct python* python = pythons; python < pythons + PYTHONS; python++) {
        /* Loading moves code by whole pages, which rules out nearly every frame at once. */
        if (!python->runtime || (frame.function - python->evaluator) % 4096 || !frame.header)
            continue;
        uint64_t bias = module_at(frame.function)->bias;
        if (frame.function == bias + python->evaluator &&
            !memcmp(&table_entry(frame.header)->calls, python->header, HEADER_BYTES))
            return add_thread(parent, python, innermost_frame(python, bias, fs));
    }
    return 0;
}
