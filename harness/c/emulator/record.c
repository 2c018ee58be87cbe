#include "record.h"

#include <time.h>

#include "../tools/stacks/stacks.h"
#include "host.h"
#include "owners.h"
#include "peek.h"
#include "profile.h"
#include "record_file.h"
#include "sharing.h"
#include "threads.h"

bool recording;
static int busy;
static entry_id latest_sample;
static uint64_t before_main_ns, loader_seen_ns, loader_share = WHOLE_SHARE;

static uint64_t cpu_ns(void) {
    return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

void record_open(const char* directory, bool is_child) {
    if (!record_file_open(directory, is_child))
        return;
    peek_start();
    table_start(record, sizeof(*record));
    owners_start();
    recording = true;
    before_main_ns = cpu_ns();
}

static uint64_t as_ticks(uint64_t ns) {
    return ns / 1000 * tsc_khz / 1000;
}

static void book_loader(enum charge charge, uint64_t until_ns) {
    uint64_t worked_ns = until_ns - loader_seen_ns;
    loader_seen_ns += worked_ns;
    loader_share = share_of_wall(worked_ns);
    record->tsc_khz = tsc_khz;
    lock(&busy);
    entry_id entry = table_child(owner_process(), ENTRY_CHARGE, charge, 0);
    if (control->on && entry)
        table_entry(entry)->time += as_ticks(worked_ns) * loader_share / WHOLE_SHARE;
    unlock(&busy);
}

void record_loader(enum charge charge) {
    if (recording && !loader_seen_ns)
        book_loader(CHARGE_BUILDING, before_main_ns);
    if (recording)
        book_loader(charge, cpu_ns());
}

void record_thread_begins(struct thread* thread) {
    if (!recording)
        return;
    thread->seen_ns = cpu_ns();
    thread->share = loader_share;
    thread->owner = (struct owner){0};
}

static void note_cpu_time(struct thread* thread) {
    uint64_t worked_ns = cpu_ns() - thread->seen_ns;
    thread->unbooked += as_ticks(worked_ns);
    thread->seen_ns += worked_ns;
    thread->share = share_of_wall(worked_ns);
}

void record_process_ends(void) {
    if (recording)
        loader_seen_ns = cpu_ns();
}

/* Returns false if the thread is in here already: our own looking can fault, or be interrupted. */
static bool begin(struct thread* thread) {
    if (!recording || !thread || thread->recording)
        return false;
    thread->recording = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    lock(&busy);
    return true;
}

static void end(struct thread* thread) {
    unlock(&busy);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    thread->recording = false;
}

static entry_id book(struct thread* thread, enum charge charge, uint64_t exits, uint64_t spent) {
    thread->unbooked -= spent;
    return owner_book(thread, charge, exits, spent * thread->share / WHOLE_SHARE);
}

/*
 * A thread may never get another sample. So its latest one holds its unbooked time until the next
 * takes that over. A thread that has had none uses the latest sample of any thread.
 */
static void lend_unbooked(struct thread* thread) {
    if (!recording || thread->recording)
        return;
    thread->recording = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    note_cpu_time(thread); /* Reading this clock often lets another thread run, so we lock later. */
    thread->lent_at = ticks();
    lock(&busy);
    if (!thread->last_sample)
        thread->last_sample = latest_sample;
    if (control->on && thread->last_sample) {
        uint64_t due = thread->unbooked > 0 ? thread->unbooked * thread->share / WHOLE_SHARE : 0;
        table_entry(thread->last_sample)->time += due - thread->lent;
        thread->lent = due;
    }
    end(thread);
}

static void book_sample(struct thread* thread, enum charge charge) {
    if (control->on && thread->last_sample)
        table_entry(thread->last_sample)->time -= thread->lent;
    thread->lent = 0;
    latest_sample = thread->last_sample = book(thread, charge, 0, thread->unbooked);
}

/* Its time since the last tick goes to the next tick on this TCS, so short threads count too. */
void record_thread_ends(struct thread* thread) {
    lend_unbooked(thread);
}

/* Our time comes off the price of exits for as long as that is enough, and else is overhead. */
static uint64_t hide(struct thread* thread, uint64_t began, uint64_t price) {
    uint64_t descheduled = tsc_khz, taken = ticks() - began;
    taken = taken < descheduled ? taken : 0;
    uint64_t hidden = MIN(thread->debt + taken, price);
    int64_t shown = taken - hidden;
    thread->debt += shown;
    thread->unbooked -= shown;
    if (control->on)
        record->overhead += shown * (int64_t)thread->share / WHOLE_SHARE;
    return hidden;
}

/* stubs.S calls this on the host's side of every EEXIT. */
void record_exit(struct thread* thread, uint64_t ocall, uint64_t arguments, uint64_t target) {
    if (ticks() - thread->lent_at > tsc_khz) /* at most once a millisecond */
        lend_unbooked(thread);
    uint64_t began = ticks(), price = profile.transition + thread->surcharge;
    bool is_ocall = target != thread->return_address;
    if (!begin(thread))
        return;
    if (is_ocall)
        owner_of_exit(thread, ocall, arguments);
    book(thread, CHARGE_TRANSITION, is_ocall, price);
    thread->surcharge -= hide(thread, began, is_ocall ? price : 0);
    end(thread);
}

void record_interrupt(const ucontext_t* context) {
    struct thread* thread = thread_inside();
    if (begin(thread)) {
        owner_of_interrupt(thread, context);
        end(thread);
    }
}

void pay(enum charge charge, uint64_t began, uint64_t price) {
    wait_until(began + price);
    struct thread* thread = recording ? thread_inside() : NULL;
    if (begin(thread)) {
        uint64_t descheduled = price + tsc_khz / 10;
        thread->paid_at = ticks();
        book(thread, charge, 0, MIN(thread->paid_at - began, descheduled));
        end(thread);
    }
}

/* A tick that fell in a price, or was held up by one, is no sample: that time is booked already. */
void record_tick(const ucontext_t* context, bool in_transition) {
    struct thread* thread = recording ? thread_current() : NULL;
    if (!thread || thread->recording)
        return;
    bool held_up = ticks() - thread->paid_at < 3 * trap_ticks;
    bool paying = held_up || in_transition;
    note_cpu_time(thread);
    if (!paying && begin(thread)) {
        if (thread_inside())
            owner_of_interrupt(thread, context);
        if (thread->unbooked > 0)
            book_sample(thread, thread_inside() ? CHARGE_INSIDE : CHARGE_HOST);
        end(thread);
    }
}
