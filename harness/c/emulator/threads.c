#include "threads.h"

#include "counters.h"
#include "host.h"
#include "layout.h"
#include "pages.h"
#include "sgx.h"

struct thread* thread_table[THREAD_SLOTS]; /* open addressing by GS page; stubs.S reads it */
static struct thread threads[THREAD_SLOTS - 1];
static size_t thread_count;
static int busy;

static struct thread** slot_for(uint64_t gs) {
    for (uint64_t slot = gs / PAGE;; slot++) {
        struct thread** entry = &thread_table[slot % THREAD_SLOTS];
        if (!*entry || (*entry)->gs == gs)
            return entry;
    }
}

struct thread* thread_inside(void) {
    return *slot_for(read_gs());
}

struct thread* thread_current(void) {
    struct thread* found = thread_inside();
    for (size_t i = 0; !found && i < thread_count; i++)
        if (threads[i].host_gs == read_gs() && threads[i].timer >= 0)
            found = &threads[i];
    return found;
}

uint8_t* thread_frame(const struct thread* thread) {
    uint64_t offset = thread->tcs->ossa + thread->cssa * enclave.ssaframesize * PAGE;
    return (uint8_t*)(enclave.baseaddr + offset);
}

void thread_set_cssa(struct thread* thread, uint32_t cssa) {
    thread->cssa = thread->tcs->cssa = cssa; /* debuggers and sgx.profile read the TCS */
    thread->gpr = (struct gprsgx*)(thread_frame(thread) + enclave.ssaframesize * PAGE) - 1;
    if (cssa >= thread->tcs->nssa)
        thread->fast = false; /* no frame is left, and only the trap refuses to enter */
}

static struct thread* create(struct tcs* tcs) {
    lock(&busy);
    if (thread_count == COUNT_OF(threads))
        die("the enclave has more threads than the emulator can follow");
    struct thread* thread = &threads[thread_count++];
    *thread = (struct thread){.gs = enclave.baseaddr + tcs->ogsbase,
                              .fs = enclave.baseaddr + tcs->ofsbase,
                              .entry = enclave.baseaddr + tcs->oentry,
                              .tcs = tcs,
                              .timer = -1};
    thread_set_cssa(thread, 0);
    __atomic_store_n(slot_for(thread->gs), thread, __ATOMIC_RELEASE);
    counters->threads = thread_count;
    unlock(&busy);
    return thread;
}

struct thread* thread_of_tcs(uint64_t tcs_address) {
    if (!(enclave.attributes.flags & ATTRIBUTE_INIT) || tcs_address % PAGE ||
        !in_enclave(tcs_address, PAGE) || !(*page_entry(tcs_address) & PAGE_TCS))
        return NULL;
    struct thread** link = (struct thread**)(tcs_address + TCS_THREAD);
    if (!*link)
        *link = create((struct tcs*)tcs_address);
    return *link;
}
