/* Gramine copies code into the enclave, so no mapping names it: we look back for its header. */
#include <elf.h>

#include "stacks.h"

#define PAGE_BYTES 4096UL
#define FARTHEST (512UL << 20)
#define MODULES 1024

uint32_t modules_epoch = 1;
static struct module modules[MODULES];
static size_t count;

void modules_forget(void) {
    count = 0;
    modules_epoch++;
}

static struct module* known(uint64_t address) {
    for (size_t i = count; i--;)
        if (address >= modules[i].start && address < modules[i].end)
            return &modules[i];
    return NULL;
}

/* A static program has no pointer to its .eh_frame, so we look for the way that one begins. */
static uint64_t find_frames(uint64_t start, uint64_t size) {
    static const char COMMON[] = "\1zR\0\1\x78\x10\1";
    for (uint64_t at = start & ~7UL; at + 16 <= start + size; at += 8) {
        uint64_t words[2];
        if (peek(at, words, 16) && words[0] < 256 && !memcmp(words + 1, COMMON, 8))
            return at;
    }
    return 0;
}

/* Fills `module` if the file whose header is at `base` has code at `address`. */
static bool read_module(uint64_t base, uint64_t address, struct module* module) {
    uint8_t header[HEADER_BYTES];
    Elf64_Ehdr file;
    if (!peek(base, header, sizeof(header)))
        return false;
    memcpy(&file, header, sizeof(file));
    struct module found = {0};
    bool placed = false;
    Elf64_Phdr constants = {0};
    for (unsigned i = 0; i < file.e_phnum && i < 64; i++) {
        Elf64_Phdr segment;
        if (!peek(base + file.e_phoff + i * sizeof(segment), &segment, sizeof(segment)))
            return false;
        if (segment.p_type == PT_LOAD && !placed)
            found.bias = base - (segment.p_vaddr & -PAGE_BYTES), placed = true;
        if (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W))
            constants = segment;
        uint64_t start = found.bias + segment.p_vaddr;
        if (segment.p_type == PT_GNU_EH_FRAME)
            found.frame_table = start;
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            address - start < segment.p_memsz) {
            found.start = start, found.end = start + segment.p_memsz;
            found.file_offset = segment.p_offset;
        }
    }
    if (!found.end)
        return false;
    if (!found.frame_table)
        found.frames = find_frames(found.bias + constants.p_vaddr, constants.p_filesz);
    found.header = table_text(header, sizeof(header));
    *module = found;
    return true;
}

/* Never NULL. Code that belongs to no file gets a module too, so that we search for it once. */
const struct module* module_at(uint64_t address) {
    struct module* module = known(address);
    if (module)
        return module;
    if (count == MODULES)
        modules_forget();
    uint64_t page = address & -PAGE_BYTES, floor = page > FARTHEST ? page - FARTHEST : 0;
    struct module* below = NULL;
    for (size_t i = 0; i < count; i++)
        if (!modules[i].header && modules[i].end <= page && modules[i].end > floor)
            below = &modules[i], floor = below->end;
    for (uint64_t base = page; base >= floor && base; base -= PAGE_BYTES) {
        char magic[SELFMAG];
        if (peek(base, magic, SELFMAG) && !memcmp(magic, ELFMAG, SELFMAG)) {
            if (read_module(base, address, &modules[count]))
                return &modules[count++];
            below = NULL;
            break;
        }
    }
    module = below ? below : &modules[count++];
    *module = (struct module){.start = below ? below->start : page, .end = page + PAGE_BYTES};
    return module;
}
