#include "timer.h"

#include <time.h>

#include "host.h"
#include "profile.h"
#include "record.h"
#include "threads.h"

#define SAMPLES_A_SECOND 250 /* The recorder uses this rate if the profile has no tick. */

void timer_start(struct thread* thread) {
    if (thread->timer >= 0 || !(profile.timer_hz || recording))
        return;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
    event._sigev_un._tid = host_call(SYS_gettid, 0, 0, 0, 0, 0);
    uint64_t ns = 1000000000 / (profile.timer_hz ?: SAMPLES_A_SECOND);
    struct timespec period = {ns / 1000000000, ns % 1000000000};
    struct itimerspec schedule = {period, recording ? (struct timespec){0, 1000} : period};
    record_thread_begins(thread);
    if (!host_call(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, (long)&event, (long)&thread->timer,
                   0, 0))
        host_call(SYS_timer_settime, thread->timer, 0, (long)&schedule, 0, 0);
}

void timer_stop(struct thread* thread) {
    if (thread->timer >= 0)
        host_call(SYS_timer_delete, thread->timer, 0, 0, 0, 0);
    record_thread_ends(thread);
    thread->timer = -1;
}
