/* Limits on the whole tree: when to take a sample of it, and the verdict on what it has used.
 *
 * The verdict follows from the very figures that the host is told, so the two cannot disagree. */
#include "watch.h"

#include <sys/resource.h>
#include <time.h>

enum {
    PERIOD_US = 10000,
    /* Where a sample is dear, the pause after it is a multiple of the CPU time that it took. */
    PAUSE_FACTOR = 19,
    PAUSE_FACTOR_WHILE_GROWING = 2,
    LONGEST_PAUSE_US = 250000,
    IDLE_AFTER_US = 30000,
    IDLE_PERIOD_US = 5000000 /* Another program can still change what an idle tree holds. */
};

static const struct ac_limits *limits; /* NULL where there are none */
static int verdict;
static int64_t largest_reaped_below; /* by the keeper of a line of a shell session */
static int64_t next_sample_us, last_sample_us;
static int64_t counted_from[AC_FIGURES]; /* the totals when a pool's last call ended */
static enum ac_alarms alarms;

static int64_t used(int figure)
{
    return ac_totals[figure] - counted_from[figure];
}

static int64_t room(int64_t figure, uint64_t limit)
{
    return limit ? (int64_t)limit - figure : INT64_MAX;
}

static int is_past(int64_t figure, uint64_t limit)
{
    return room(figure, limit) < 0;
}

static int64_t peak_memory(void)
{
    int64_t in_cgroup = ac_cgroup_peak();
    if (in_cgroup < 0)
        return ac_memory.peak;
    /* The kernel lets a cgroup pass its limit by a few pages, such as for a process that exits. */
    return is_past(in_cgroup, limits->max_memory) ? (int64_t)limits->max_memory : in_cgroup;
}

static int limit_passed(void)
{
    if (ac_tree.crowded)
        return AC_OVER_PROCESSES;
    if (is_past(ac_memory.peak, limits->max_memory))
        return AC_OVER_MEMORY;
    if (is_past(used(AC_CPU_US), limits->max_cpu_us))
        return AC_OVER_CPU_TIME;
    if (is_past(used(AC_WRITTEN), limits->max_disk))
        return AC_OVER_DISK;
    return ac_cgroup_verdict();
}

/* Returns the first limit that the tree was seen to pass, or 0. */
static int judge(void)
{
    if (!verdict)
        verdict = limit_passed();
    return verdict;
}

/* Returns how long to pause before the next sample. */
static int64_t take_sample(enum ac_urgency urgency)
{
    int64_t began_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID);
    int were_alive = ac_tree.alive;
    if (ac_update_members() < 0 && !verdict)
        verdict = AC_OVER_MEMORY; /* A tree that we lack the memory to list must not run on. */
    if (ac_tree.crowded) /* The list is then only partly up to date. */
        return 0;
    int is_growing = ac_tree.alive > were_alive + were_alive / 4;
    int64_t cost_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID) - began_us;

    ac_add_up_totals(urgency == AC_AT_ONCE);
    int64_t largest_reaped = ac_larger(ac_raise_totals(), largest_reaped_below);
    /* A measurement waits for each fork under way, while a fork storm would grow. */
    if (urgency == AC_WHEN_DUE && limits->max_processes && is_growing && ac_tree.alive > 2)
        urgency = AC_NOT_NOW;
    if (ac_cgroup_peak() < 0)
        ac_update_peak(largest_reaped, urgency);
    int64_t pause_us = cost_us * (is_growing ? PAUSE_FACTOR_WHILE_GROWING : PAUSE_FACTOR);
    return ac_larger(PERIOD_US, ac_smaller(pause_us, LONGEST_PAUSE_US));
}

/* How long to rely on the alarms. If they miss forks, that is the time in which a new process
 * could take the tree to a limit. */
static int64_t idle_pause_us(void)
{
    enum { BYTES_PER_US = 2048 }; /* a fast program filling pages */
    if (alarms == AC_ALARMS_COMPLETE)
        return IDLE_PERIOD_US;
    int64_t memory = room(ac_memory.ceiling, limits->max_memory);
    int64_t bytes = ac_smaller(memory, room(used(AC_WRITTEN), limits->max_disk));
    int64_t cpu_us = room(used(AC_CPU_US), limits->max_cpu_us);
    int64_t time_us = ac_smaller(bytes / BYTES_PER_US, cpu_us);
    return ac_larger(PERIOD_US, ac_smaller(time_us, LONGEST_PAUSE_US));
}

/* Sets the alarms once the tree is idle, and clears them when it is not. Returns how long the
 * next sample can wait on their account. */
static int64_t rest_if_idle(int64_t now_us)
{
    static int64_t rest_from_us, cost_us;
    int is_idle = !ac_tree.is_active && !ac_memory.is_in_doubt;
    if (is_idle && alarms)
        return idle_pause_us();
    if (is_idle && now_us < rest_from_us)
        return 0;
    if (is_idle) {
        int64_t began_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID);
        alarms = ac_set_alarms();
        cost_us = ac_clock_us(CLOCK_THREAD_CPUTIME_ID) - began_us;
    } else {
        ac_clear_alarms();
        alarms = AC_NO_ALARMS;
    }
    rest_from_us = now_us + ac_larger(IDLE_AFTER_US, cost_us * PAUSE_FACTOR);
    return 0;
}

static void sample(enum ac_urgency urgency)
{
    int64_t pause_us = take_sample(urgency);
    last_sample_us = ac_clock_us(CLOCK_MONOTONIC);
    if (!judge())
        next_sample_us = last_sample_us + ac_larger(pause_us, rest_if_idle(last_sample_us));
}

/* Puts the next sample off if the tree is still idle, and returns whether it did. */
static int rest_on(void)
{
    int64_t now_us = ac_clock_us(CLOCK_MONOTONIC);
    if (verdict || now_us >= last_sample_us + IDLE_PERIOD_US || ac_any_member_has_run())
        return 0;
    /* At a multiple of the pause, so that the machine wakes once for many keepers. */
    int64_t pause_us = idle_pause_us() / PERIOD_US * PERIOD_US;
    next_sample_us = (now_us / pause_us + 1) * pause_us;
    return 1;
}

/* Whether the figures have grown enough, since the last yes, to be worth waking the host. */
static int has_news(void)
{
    static int64_t told_peak, told_us, told_written;
    int64_t peak = peak_memory(), cpu_us = ac_totals[AC_CPU_US], written = ac_totals[AC_WRITTEN];
    if (peak <= told_peak + told_peak / 32 && cpu_us <= told_us + told_us / 32 + PERIOD_US &&
        written <= told_written + told_written / 32)
        return 0;
    told_peak = peak;
    told_us = cpu_us;
    told_written = written;
    return 1;
}

/* Call it before the child is made. To adopt a child that a fork server has made, put its pid in
 * `ac_keeper.message` first, and hold the child back until this returns. */
void ac_limits_begin(struct ac_block *block)
{
    const char *cgroup = ac_record(block, AC_RECORD_CGROUP);
    const int adopted = ac_keeper.message.pid;
    if (!(limits = ac_record(block, AC_RECORD_LIMITS)))
        return;
    ac_members_begin(limits);
    ac_peak_begin(limits, adopted);
    if (cgroup)
        ac_cgroup_create(limits, cgroup, adopted);
    else if (limits->max_cpu_us)
        ac_count_cpu_time(adopted);
    next_sample_us = ac_clock_us(CLOCK_MONOTONIC) + PERIOD_US;
}

/* In a fork storm we get one share of the CPU among hundreds, unless we have the privilege to take
 * more. It is taken only once the child is made, so that the child does not inherit it. */
void ac_limits_child_made(void)
{
    enum { BOOST = 10 };
    long inverted = limits && limits->max_processes ? RAW(SYS_getpriority, PRIO_PROCESS, 0) : 0;
    if (inverted > 0)
        RAW(SYS_setpriority, PRIO_PROCESS, 0, 20 - inverted - BOOST);
}

/* Until the next sample is due, or -1 for never. */
int64_t ac_limits_pause_us(void)
{
    if (!limits)
        return -1;
    return verdict ? 0 : ac_excess(next_sample_us, ac_clock_us(CLOCK_MONOTONIC));
}

/* The keeper calls this each time that it wakes, which may have been by an alarm, until it is
 * killing the tree. */
void ac_limits_enforce(void)
{
    if (alarms ? rest_on() : ac_limits_pause_us() != 0)
        return;
    if (!verdict)
        sample(AC_WHEN_DUE);
    if (verdict) {
        ac_keeper_kill(); /* first, since the host may take our CPU when it hears */
        ac_keeper_tell(AC_USAGE);
    } else if (ac_keeper_has_room() && has_news()) {
        ac_keeper_tell(AC_USAGE);
    }
}

/* For when a line of a shell session has ended, which may have been between two samples. */
void ac_limits_sample_now(int largest_reaped_kib)
{
    ac_raise(&largest_reaped_below, (int64_t)largest_reaped_kib * 1024);
    if (limits && !verdict)
        sample(AC_AT_ONCE);
}

/* Puts the tree's figures in a message, with the verdict on them.
 *
 * `closes` says that a piece of work has ended: the whole run, or one call of a pool's worker.
 * The figures then come from a fresh sample, and CPU time and writes count from zero again. */
void ac_limits_account(struct ac_message *message, int closes)
{
    struct ac_exit *usage = &message->exit;
    if (!limits)
        return;
    if (closes)
        sample(AC_AT_ONCE);
    ac_raise_totals();
    usage->system_us = ac_smaller(used(AC_SYSTEM_US), used(AC_CPU_US));
    usage->user_us = used(AC_CPU_US) - usage->system_us;
    usage->disk_written = used(AC_WRITTEN);
    usage->peak_memory = ac_larger(peak_memory(), limits->page_size); /* 0 means "no limits" */
    message->over = judge();
    if (closes && !verdict)
        ac_copy(counted_from, ac_totals, sizeof counted_from);
}
