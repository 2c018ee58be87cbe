#include "owners.h"

#include "../tools/stacks/stacks.h"
#include "descriptors.h"
#include "host.h"
#include "record_file.h"
#include "threads.h"

/* These offsets from the GS base are the same in Gramine 1.4 to 1.9. */
#define LIBOS_ENTRY 24
#define LIBOS_CALL_CONTEXT 48
#define LIBOS_CALL_NUMBER 56
/* Gramine keeps the program's registers here during a system call. */
struct call_context {
    uint64_t r8_to_r15[8], rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, flags, segments;
    uint64_t error, trap, mark; /* zeroed by each call and never read, so `mark` is ours to use */
};
/* During an OCALL it saves its own registers, in the order of GPRSGX. */
enum { SAVED_RSP = 4, SAVED_RBP = 5, SAVED_RIP = 17 };
#define NO_SYSCALL UINT32_MAX

/* The pointer to those registers is this far from the GS base, and FS is saved just before it. */
static uint32_t saved_offset;
static entry_id process;
static entry_id program_files[1024]; /* The index is the program's own descriptor. */
static uint64_t marks;

/* Gramine saves its context with "mov %rsp, %gs:offset", and at once loads RSP from GS again. */
static void find_saved_offset(const struct thread* thread) {
    const struct module* pal = module_at(thread->entry);
    const uint8_t *site = (const uint8_t*)pal->start, *end = (const uint8_t*)pal->end - 16;
    while (pal->header && (site = memmem(site + 1, end - site - 1, "\x65\x48\x89\x24\x25", 5)))
        if (!memcmp(site + 9, "\x65\x48\x8b\x24\x25", 5))
            memcpy(&saved_offset, site + 5, sizeof(saved_offset));
}

static struct life* life(void) {
    return &record->life[record->lives - 1];
}

void owners_start(void) {
    process = table_child(0, ENTRY_PROCESS, 0, 0);
    record->lives = 1;
    *life() = (struct life){.process = process, .began = ticks()};
}

entry_id owner_process(void) {
    life()->ended = ticks();
    return process;
}

/* An execve that fails is tried again elsewhere with the same arguments, or ends the process. */
static void become(uint64_t argv) {
    static char text[4096];
    size_t size = 0;
    for (uint64_t word; size < sizeof(text) && (word = peek_word(argv)); argv += 8)
        while (size < sizeof(text) && peek(word++, text + size, 1) && text[size++])
            continue;
    entry_id next = table_child(0, ENTRY_PROCESS, table_text(text, size), 0);
    if (next != process && record->lives < COUNT_OF(record->life))
        record->life[record->lives++] = (struct life){.began = ticks()};
    life()->process = process = next;
    life()->started = 0;
}

static bool takes_descriptor(uint64_t number) {
    return number == SYS_read || number == SYS_write || number == SYS_lseek ||
           (number >= SYS_pread64 && number <= SYS_writev);
}

static entry_id* program_file(const struct call_context* call, uint64_t number) {
    bool known = (takes_descriptor(number) || number == SYS_close) &&
                 call->rdi < COUNT_OF(program_files);
    return known ? &program_files[call->rdi] : NULL;
}

static void leave_call(struct owner* owner) {
    if (owner->maps_code)
        modules_forget();
    *owner = (struct owner){.stack = owner->stack};
}

static void enter_call(struct thread* thread, struct call_context* call, uint64_t number) {
    struct owner* owner = &thread->owner;
    leave_call(owner);
    owner->mark = call->mark = ++marks;
    owner->maps_code = number == SYS_execve || (number == SYS_mmap && call->rdx & PROT_EXEC);
    if (number == SYS_execve)
        become(call->rsi);
    else if (!life()->started)
        life()->started = ticks();
    owner->call = table_child(process, ENTRY_SYSCALL, number, 0);
    /* glibc's vfork keeps its return address in RDI. An execve has no stack left to show. */
    struct registers caller = {number == SYS_vfork ? call->rdi : call->rip, call->rsp, call->rbp};
    uint64_t fs = peek_word(thread->gs + saved_offset - 8);
    if (number != SYS_execve)
        owner->call = program_frames(owner->call, caller, false, control->pythons, fs);
    if ((owner->program_file = program_file(call, number))) {
        owner->file = *owner->program_file;
        *owner->program_file = number == SYS_close ? 0 : owner->file;
        owner->program_file = number == SYS_close ? NULL : owner->program_file;
    }
}

/* Gramine's two modules never move, so each is found once. */
static bool holds(struct module* module, uint64_t within, uint64_t address) {
    if (!module->end && within)
        *module = *module_at(within);
    return module->header && address >= module->start && address < module->end;
}

/* It never looks `address` itself up: code may yet be loaded there, with no call that we see. */
static bool is_gramine(const struct thread* thread, uint64_t address) {
    static struct module pal, libos;
    return holds(&pal, thread->entry, address) ||
           holds(&libos, libos.end ? 0 : peek_word(thread->gs + LIBOS_ENTRY), address);
}

/* Returns the stack of a thread in Gramine, on top of the program's if the program called. */
static entry_id gramine_stack(struct thread* thread, struct registers registers, bool interrupted) {
    struct owner* owner = &thread->owner;
    struct call_context call;
    uint64_t address = peek_word(thread->gs + LIBOS_CALL_CONTEXT);
    uint64_t number = peek_word(thread->gs + LIBOS_CALL_NUMBER);
    if (!saved_offset || number >= NO_SYSCALL || !peek(address, &call, sizeof(call))) {
        leave_call(owner);
        owner->call = process;
    } else if (!call.mark || call.mark != owner->mark) {
        enter_call(thread, &call, number);
        ((struct call_context*)address)->mark = call.mark;
    }
    struct frame frames[DEEPEST / 2];
    size_t count = 0;
    for (; count < COUNT_OF(frames) && is_gramine(thread, registers.rip); count++)
        frames[count] = unwind(&registers, interrupted && !count);
    return add_frames(owner->call, frames, count);
}

static void add(entry_id id, uint64_t calls, uint64_t exits, uint64_t time) {
    struct entry* entry = table_entry(id);
    if (id)
        entry->calls += calls, entry->exits += exits, entry->time += time;
}

static entry_id with_file(entry_id parent, entry_id file) {
    const struct entry* named = table_entry(file);
    return file ? table_child(parent, ENTRY_FILE, named->first, named->second) : parent;
}

/* What a call did before it came to its first file was for that file too. */
static void learn_file(struct owner* owner, entry_id file) {
    for (; owner->waiting; owner->waiting--) {
        const struct booking* early = &owner->early[owner->waiting - 1];
        add(early->entry, 0, -early->exits, -early->time);
        add(with_file(early->entry, file), 0, early->exits, early->time);
    }
    owner->file = file;
    if (owner->program_file)
        *owner->program_file = file;
}

entry_id owner_of_exit(struct thread* thread, uint64_t ocall, uint64_t arguments) {
    static bool searched;
    if (!searched)
        find_saved_offset(thread), searched = true;
    struct owner* owner = &thread->owner;
    uint64_t saved = saved_offset ? peek_word(thread->gs + saved_offset) : 0, mark = owner->mark;
    struct registers registers = {.rip = peek_word(saved + 8 * SAVED_RIP),
                                  .rsp = peek_word(saved + 8 * SAVED_RSP),
                                  .rbp = peek_word(saved + 8 * SAVED_RBP)};
    entry_id opened = owner->opening;
    owner->stack = gramine_stack(thread, registers, false);
    if (opened && mark == owner->mark)
        file_opened(thread->result, opened);
    entry_id file = saved_offset ? file_of_ocall(ocall, arguments) : 0;
    if (file)
        learn_file(owner, file);
    owner->opening = ocall == OCALL_OPEN ? file : 0;
    return owner->stack;
}

entry_id owner_of_interrupt(struct thread* thread, const ucontext_t* context) {
    struct registers registers = {REG(context, RIP), REG(context, RSP), REG(context, RBP)};
    if (is_gramine(thread, registers.rip))
        return thread->owner.stack = gramine_stack(thread, registers, true);
    leave_call(&thread->owner);
    if (!life()->started)
        life()->started = ticks();
    thread->owner.stack = program_frames(process, registers, true, control->pythons, read_fs());
    return thread->owner.stack;
}

entry_id owner_book(struct thread* thread, enum charge charge, uint64_t exits, uint64_t time) {
    struct owner* owner = &thread->owner;
    entry_id current = owner_process();
    if (!control->on)
        return 0;
    entry_id entry = table_child(owner->stack ?: current, ENTRY_CHARGE, charge, 0);
    entry_id leaf = with_file(entry, owner->file);
    add(leaf, 0, exits, time);
    if (exits && owner->mark) { /* a call counts at its last exit, past any folders on its way */
        add(owner->counted, -1, 0, 0);
        add(owner->counted = leaf, 1, 0, 0);
    }
    if (owner->mark && !owner->file && owner->waiting < COUNT_OF(owner->early))
        owner->early[owner->waiting++] = (struct booking){entry, exits, time};
    return leaf;
}
