/*
 * One step up a stack, by the .eh_frame that stripped code keeps too. Go, generated code and
 * rules that are DWARF expressions go by the frame pointer instead.
 */
#include "stacks.h"

#define RULES 16384
#define SORTED_TABLE 0x3b031b01 /* .eh_frame_hdr as every linker writes it: 32-bit offsets */
enum dwarf_register { DWARF_RBP = 6, DWARF_RSP = 7, DWARF_RIP = 16, DWARF_OTHER };

/* The caller's RSP is `base` plus `offset`; RIP and RBP are saved relative to that, or not: 0. */
struct row {
    int32_t base, offset, rip, rbp;
};
static const struct row FRAME_POINTER = {DWARF_RBP, 16, -8, -16};

static struct rule {
    uint64_t address;
    uint32_t epoch;
    struct row row;
    struct frame frame;
} rules[RULES];

static uint64_t take(uint64_t* cursor, size_t size) {
    uint64_t value = 0;
    peek(*cursor, &value, size);
    *cursor += size;
    return value;
}

static int64_t take_leb(uint64_t* cursor, bool is_signed) {
    uint64_t value = 0, byte, shift = 0;
    do {
        byte = take(cursor, 1);
        value |= (byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80 && shift < 57);
    return is_signed && byte & 0x40 ? value | -(1UL << shift) : value;
}

static int32_t peek_offset(uint64_t address) {
    return take(&address, 4);
}

static void save(struct row* row, uint64_t which, int32_t offset) {
    if (which == DWARF_RIP)
        row->rip = offset;
    else if (which == DWARF_RBP)
        row->rbp = offset;
}

/* Runs the instructions that describe a function, for its first `distance` bytes. */
static void run(uint64_t at, uint64_t end, uint64_t distance, int64_t scale, struct row* row) {
    struct row initial = *row, kept[8];
    size_t depth = 0;
    for (uint64_t reached = 0; at < end && reached <= distance;) {
        uint8_t code = take(&at, 1);
        uint64_t which = code & 0x3f;
        switch (code & 0xc0 ?: code) {
            case 0x40: reached += which; break;
            case 0x02 ... 0x04: reached += take(&at, 1 << (code - 2)); break;
            case 0x05: case 0x11: which = take_leb(&at, false); /* fall through */
            case 0x80: save(row, which, take_leb(&at, code == 0x11) * scale); break;
            case 0x06: which = take_leb(&at, false); /* fall through */
            case 0xc0: save(row, which, which == DWARF_RIP ? initial.rip : initial.rbp); break;
            case 0x07: case 0x08: save(row, take_leb(&at, false), 0); break;
            case 0x09: save(row, take_leb(&at, false), 0), take_leb(&at, false); break;
            case 0x0a: kept[depth++ % 8] = *row; break;
            case 0x0b: *row = depth ? kept[--depth % 8] : *row; break;
            case 0x0c: row->base = take_leb(&at, false); /* fall through */
            case 0x0e: row->offset = take_leb(&at, false); break;
            case 0x0d: row->base = take_leb(&at, false); break;
            case 0x12: row->base = take_leb(&at, false); /* fall through */
            case 0x13: row->offset = take_leb(&at, true) * scale; break;
            case 0x10: case 0x16: case 0x0f: {
                which = code == 0x0f ? DWARF_RIP : take_leb(&at, false);
                uint64_t length = take_leb(&at, false);
                at += length;
                row->base = which == DWARF_RIP ? DWARF_OTHER : row->base;
                break;
            }
            case 0x2e: take_leb(&at, false); break;
            case 0x00: break;
            default: row->base = DWARF_OTHER; return;
        }
    }
}

/* The address of the last description that starts at or before `address`, and that start. */
static uint64_t find_description(uint64_t header, uint64_t address, uint64_t* start) {
    if (!header || peek_offset(header) != SORTED_TABLE)
        return 0;
    uint64_t pairs = header + 12;
    uint32_t low = 0, high = peek_offset(header + 8);
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (header + peek_offset(pairs + 8UL * middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    *start = header + peek_offset(pairs + 8UL * low - 8);
    return low ? header + peek_offset(pairs + 8UL * low - 4) : 0;
}

/* The same without a table: the description that holds `address`. */
static uint64_t search_descriptions(uint64_t at, uint64_t address, uint64_t* start) {
    for (int32_t length; at && (length = peek_offset(at)) > 0; at += 4 + length) {
        *start = at + 8 + peek_offset(at + 8);
        if (peek_offset(at + 4) && address - *start < (uint32_t)peek_offset(at + 12))
            return at;
    }
    return 0;
}

static void skip_augmentation(uint64_t* cursor) {
    uint64_t length = take_leb(cursor, false);
    *cursor += length;
}

static void learn(struct rule* rule, uint64_t address) {
    const struct module* module = module_at(address);
    uint64_t start = 0;
    uint64_t at = find_description(module->frame_table, address, &start)
                      ?: search_descriptions(module->frames, address, &start);
    *rule = (struct rule){address, modules_epoch, FRAME_POINTER, {address, module->header, 0}};
    if (at && address - start < (uint32_t)peek_offset(at + 12)) {
        uint64_t end = at + 4 + peek_offset(at), common = at + 4 - peek_offset(at + 4);
        uint64_t common_end = common + 4 + peek_offset(common);
        for (common += 9; take(&common, 1);)
            continue;
        take_leb(&common, false);
        int64_t scale = take_leb(&common, true);
        take_leb(&common, false);
        at += 16;
        skip_augmentation(&common);
        skip_augmentation(&at);
        struct row row = {0};
        run(common, common_end, 0, scale, &row);
        run(at, end, address - start, scale, &row);
        if (row.base == DWARF_RSP || row.base == DWARF_RBP)
            rule->row = row;
        rule->frame.function = start;
    }
    if (module->header)
        rule->frame.offset = rule->frame.function - module->start + module->file_offset;
}

struct frame unwind(struct registers* registers, bool interrupted) {
    /* A return address can lie just past the function that made the call. */
    uint64_t address = registers->rip - !interrupted;
    struct rule* rule = &rules[(address * 0x9e3779b97f4a7c15 >> 40) % RULES];
    if (rule->address != address || rule->epoch != modules_epoch)
        learn(rule, address);
    struct row row = rule->row;
    uint64_t rsp = (row.base == DWARF_RBP ? registers->rbp : registers->rsp) + row.offset;
    uint64_t rip = row.rip && rsp > registers->rsp ? peek_word(rsp + row.rip) : 0;
    char code;
    *registers = (struct registers){.rip = rip && peek(rip - 1, &code, 1) ? rip : 0,
                                    .rsp = rsp,
                                    .rbp = row.rbp ? peek_word(rsp + row.rbp) : registers->rbp};
    return rule->frame;
}
