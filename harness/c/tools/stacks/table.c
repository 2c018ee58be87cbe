/* The tree. Equal entries are stored once, and when it is nearly full it takes no more frames. */
#include "stacks.h"

#define SLOTS (1 << 20) /* over twice the entries that fit */
#define ROOM_FOR_FRAMES (TABLE_BYTES / 8 * 7)
#define TEXT_START offsetof(struct entry, calls)

struct table* table;
static entry_id slots[SLOTS];

void table_start(void* memory, size_t header) {
    table = memory;
    table->used = header;
}

struct entry* table_entry(entry_id id) {
    return (struct entry*)((char*)table + id);
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

/* `text` is NULL for any other kind of entry. */
static entry_id intern(struct entry wanted, const void* text, uint64_t hash, size_t limit) {
    size_t length = text ? wanted.first : 0;
    for (; slots[hash % SLOTS]; hash++) {
        const char* found = (const char*)table_entry(slots[hash % SLOTS]);
        if (!memcmp(found, &wanted, TEXT_START) &&
            (!text || !memcmp(found + TEXT_START, text, length)))
            return slots[hash % SLOTS];
    }
    size_t size = sizeof(wanted) + (length + 7) / 8 * 8;
    entry_id id = table->used;
    if (id + size > limit || !table_reserve(id + size)) {
        table->full = true;
        return wanted.parent;
    }
    *table_entry(id) = wanted;
    if (text)
        memcpy((char*)table_entry(id) + TEXT_START, text, length);
    __atomic_store_n(&table->used, id + size, __ATOMIC_RELEASE);
    return slots[hash % SLOTS] = id;
}

/* Gives `parent` if there is no room. */
entry_id table_child(entry_id parent, enum entry_type type, uint32_t first, uint32_t second) {
    uint64_t hash = mix(mix(type, parent), (uint64_t)first << 32 | second);
    return intern((struct entry){.parent = parent, .type = type, .first = first, .second = second},
                  NULL, hash, type <= ENTRY_PYTHON_CODE ? ROOM_FOR_FRAMES : TABLE_BYTES);
}

entry_id table_text(const void* bytes, size_t size) {
    uint64_t hash = size;
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char*)bytes + i, size - i < 8 ? size - i : 8);
        hash = mix(hash, word);
    }
    return intern((struct entry){.type = ENTRY_TEXT, .first = size}, bytes, hash, ROOM_FOR_FRAMES);
}
