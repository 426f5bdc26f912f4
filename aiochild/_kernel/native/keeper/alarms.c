/* Alarms that wake the keeper when an idle tree starts to work, so that it need not sample one.
 * They ring by SIGCHLD, which the keeper waits for anyway.
 *
 * A timer on each member's CPU clock rings when that member computes. But the kernel checks such
 * a timer only at its tick, so a member can wake, fork and block again unnoticed, and its child has
 * no timer. No fork gets by without a page fault, and a perf counter rings at the first. */
#include "watch.h"

enum { MOST_TIMERS = 4096, MOST_COUNTERS = 256 /* each is a descriptor */ };

static int timers[MOST_TIMERS], counters[MOST_COUNTERS];
static int timer_count, counter_count;

static int set_timer(int pid)
{
    /* The kernel's struct sigevent, which libc's does not match everywhere. */
    static const struct {
        void *value;
        int signal, how, unused[14];
    } event = {0, SIGCHLD, SIGEV_SIGNAL, {0}};
    static const long once_after_a_nanosecond[4] = {0, 0, 0, 1};
    int *timer = &timers[timer_count];
    if (timer_count == MOST_TIMERS || RAW(SYS_timer_create, ac_cpu_clock(pid), &event, timer) < 0)
        return 0;
    timer_count++;
    return RAW(SYS_timer_settime, *timer, 0, once_after_a_nanosecond, 0) == 0;
}

static void set_counter(int thread, void *context)
{
    enum { PAGE_FAULTS = 2 };
    int *has_failed = context;
    *has_failed |= counter_count == MOST_COUNTERS;
    long fd = *has_failed ? -1 : ac_open_counter(PAGE_FAULTS, thread, 1, 0);
    if (fd == -ESRCH) /* a first thread that has ended before the others */
        return;
    if (fd >= 0)
        counters[counter_count++] = (int)fd;
    *has_failed |= fd < 0 || RAW(SYS_fcntl, fd, F_SETOWN, RAW(SYS_getpid)) < 0 ||
                   RAW(SYS_fcntl, fd, F_SETSIG, SIGCHLD) < 0 ||
                   RAW(SYS_fcntl, fd, F_SETFL, O_ASYNC) < 0;
}

static void clear_counters(void)
{
    ac_close_all(counters, counter_count);
    counter_count = 0;
}

/* A member that runs while the alarms are being set may ring none, so sample once more. */
enum ac_alarms ac_set_alarms(void)
{
    int misses_forks = 0;
    for (int i = 0; i < ac_tree.count; i++) {
        const struct ac_member *member = &ac_tree.members[i];
        if (!member->stat.alive)
            continue;
        if (!ac_is_helper(member) && !set_timer(member->pid)) {
            ac_clear_alarms();
            return AC_NO_ALARMS;
        }
        misses_forks |= member->hidden;
        if (!misses_forks)
            ac_each_thread(member->pid, set_counter, &misses_forks);
    }
    if (misses_forks)
        clear_counters();
    return misses_forks ? AC_ALARMS_MISS_FORKS : AC_ALARMS_COMPLETE;
}

void ac_clear_alarms(void)
{
    clear_counters();
    while (timer_count)
        RAW(SYS_timer_delete, timers[--timer_count]);
}
