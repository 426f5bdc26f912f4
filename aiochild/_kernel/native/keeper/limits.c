/* Limits on the whole tree: when to sample it, what it has used, and whether that is too much. */
#include "keeper.h"

#include <sys/resource.h>
#include <time.h>

enum {
    PERIOD_US = 10000,
    /* Pauses, as multiples of the CPU time that the work before them took. */
    AFTER_CENSUS = 19,
    AFTER_CENSUS_OF_GROWING_TREE = 2,
    AFTER_MEASURING = 39, /* while only the peak is at stake */
    AFTER_MEASURING_NEAR_LIMIT = 4,
    AFTER_MEASURING_PAST_LIMIT = 1,
    LONGEST_PAUSE_US = 250000
};

static const struct ac_limits *limits; /* NULL where there are none */
static int counter = -1;
static int64_t next_sample_us, peak;
static int time_went_missing;
static struct ac_time spent;

static int64_t read_clock_us(int clock)
{
    long time[2] = {0, 0};
    RAW(SYS_clock_gettime, clock, time);
    return (int64_t)time[0] * 1000000 + time[1] / 1000;
}

/* A perf counter, which every descendant inherits, has the time of even those that live
 * between two samples and that nobody waits for. Containers and some distributions refuse it. */
static int open_counter(void)
{
    enum { SOFTWARE = 1, TASK_CLOCK = 1, CLOSE_ON_EXEC = 8 };
    enum { INHERIT = 2, ON_EXEC = 1 | 1 << 12, UNPRIVILEGED = 3 << 5 }; /* bits of the flags */
    static const struct {
        uint32_t type, size;
        uint64_t event, unused[3], flags, more[2];
    } wanted = {SOFTWARE, sizeof wanted, TASK_CLOCK, {0}, INHERIT | ON_EXEC | UNPRIVILEGED, {0}};
    return (int)RAW(SYS_perf_event_open, &wanted, 0, -1, -1, CLOSE_ON_EXEC);
}

/* Call it before the child is made. */
void ac_limits_begin(struct ac_block *block)
{
    const char *cgroup = ac_record(block, AC_RECORD_CGROUP);
    if (!(limits = ac_record(block, AC_RECORD_LIMITS)))
        return;
    if (cgroup) {
        int stage;
        long result = ac_cgroup_create(limits, cgroup, &stage);
        ac_keeper_need(AC_STEP_CGROUP, result, stage);
    }
    next_sample_us = read_clock_us(CLOCK_MONOTONIC) + PERIOD_US;
    if (limits->max_cpu_us && !cgroup && (counter = open_counter()) >= 0)
        ac_keeper_watch(counter, 0);
}

/* Until ac_limits_enforce has work to do, or -1 for never. */
int64_t ac_limits_pause_us(void)
{
    return limits ? ac_larger(next_sample_us - read_clock_us(CLOCK_MONOTONIC), 0) : -1;
}

static void raise_to(struct ac_time *time, int64_t total_us, int64_t system_us)
{
    time->total_us = ac_larger(time->total_us, total_us);
    time->system_us = ac_larger(time->system_us, system_us);
}

static void read_reaped(struct ac_time *time)
{
    struct ac_rusage usage;
    struct ac_exit reaped;
    time->total_us = time->system_us = 0;
    if (RAW(SYS_getrusage, RUSAGE_CHILDREN, &usage) == 0) {
        ac_copy_usage(&reaped, &usage);
        raise_to(time, reaped.user_us + reaped.system_us, reaped.system_us);
    }
}

/* The time of the dead is at least what their reapers were credited with, and at least what we
 * last saw of them. Only the second has the children of a parent that ignores SIGCHLD. */
static void add_up_time(void)
{
    const struct ac_census *census = &ac_census;
    struct ac_time dead;
    read_reaped(&dead);
    dead.total_us += census->reaped_by_living.total_us;
    dead.system_us += census->reaped_by_living.system_us;
    raise_to(&dead, census->departed.total_us, census->departed.system_us);
    raise_to(&spent, dead.total_us + census->living.total_us,
             dead.system_us + census->living.system_us);
}

static void consult_kernel(void)
{
    struct ac_time exact;
    uint64_t counted_ns;
    ac_cgroup_time(&exact);
    raise_to(&spent, exact.total_us, exact.system_us);
    peak = ac_larger(peak, ac_cgroup_peak());
    if (counter < 0 || RAW(SYS_read, counter, &counted_ns, sizeof counted_ns) < 0)
        return;
    /* The counter also runs while a hypervisor has the CPU, so it needs a second witness. */
    if (time_went_missing)
        raise_to(&spent, (int64_t)(counted_ns / 1000), 0);
}

/* Whether processes have left without being credited, beyond what rounding to ticks explains. */
static void look_for_missing_time(void)
{
    struct ac_time reaped;
    read_reaped(&reaped);
    int64_t credited = reaped.total_us + ac_census.reaped_by_living.total_us;
    time_went_missing |= ac_census.departed.total_us > credited + 20000 * (int64_t)ac_census.count;
    for (int i = 0; i < ac_census.count; i++)
        time_went_missing |= ac_census.members[i].stat.ignores_children;
}

/* Measuring is slow, so first ask what the tree could hold at most. Returns what it was found
 * to hold, or 0 if it was not measured. */
static int64_t watch_memory(int64_t now_us)
{
    static int64_t held, touched_then, measured_us, cost_us;
    const int64_t page = limits->page_size, limit = (int64_t)limits->max_memory;
    int64_t mapped = ac_census.resident_pages * page, waited = now_us - measured_us;
    int64_t likely = held + (ac_census.touched_pages - touched_then) * page;
    /* The estimate can miss a copied huge page, or a share that an outsider has given up. */
    int64_t most = likely < mapped && waited < 1000000 ? likely : mapped;
    int may_be_over = limit && most > limit;
    if (!may_be_over && ac_census.alive <= 1) {
        peak = ac_larger(peak, mapped > limit && limit ? held : mapped);
        return 0;
    }
    int pause = !may_be_over                 ? AFTER_MEASURING
                : likely < limit + limit / 8 ? AFTER_MEASURING_NEAR_LIMIT
                                             : AFTER_MEASURING_PAST_LIMIT;
    if ((!may_be_over && most <= peak) || waited < pause * cost_us)
        return 0;
    int64_t began = read_clock_us(CLOCK_THREAD_CPUTIME_ID);
    held = ac_measure_memory(page);
    cost_us = read_clock_us(CLOCK_THREAD_CPUTIME_ID) - began;
    measured_us = read_clock_us(CLOCK_MONOTONIC);
    touched_then = ac_census.touched_pages;
    peak = ac_larger(peak, held);
    return held;
}

/* In a storm we get one share of the CPU among hundreds, unless we have the privilege to take
 * more. Call it after the fork, so that the child does not inherit that. */
void ac_limits_child_made(void)
{
    enum { BOOST = 10 };
    long inverted = RAW(SYS_getpriority, PRIO_PROCESS, 0);
    if (limits && limits->max_processes && inverted > 0)
        RAW(SYS_setpriority, PRIO_PROCESS, 0, 20 - inverted - BOOST);
}

/* Returns the limit that the tree has passed, or 0. */
static int sample(void)
{
    int64_t began = read_clock_us(CLOCK_THREAD_CPUTIME_ID), held = 0;
    int were_alive = ac_census.alive;
    long counted = ac_take_census(limits->max_processes);
    int is_growing = ac_census.alive > were_alive + were_alive / 4;
    int64_t pause = read_clock_us(CLOCK_THREAD_CPUTIME_ID) - began;
    pause *= is_growing ? AFTER_CENSUS_OF_GROWING_TREE : AFTER_CENSUS;
    int64_t now = read_clock_us(CLOCK_MONOTONIC);
    pause = pause < LONGEST_PAUSE_US ? pause : LONGEST_PAUSE_US;
    next_sample_us = now + ac_larger(PERIOD_US, pause);
    int may_be_storm = limits->max_processes && is_growing && ac_census.alive > 2;
    if (ac_census.crowded) /* and the census was cut short */
        return AC_OVER_PROCESSES;
    add_up_time();
    if (counter >= 0)
        look_for_missing_time();
    consult_kernel();
    if (!may_be_storm && ac_cgroup_peak() < 0) /* measuring waits for each fork under way */
        held = watch_memory(now);

    int verdict = ac_cgroup_verdict();
    if (verdict || !ac_census.alive)
        return verdict;
    /* A tree that we lack the memory to watch must not run on unwatched. */
    if (counted < 0 || (limits->max_memory && (uint64_t)held > limits->max_memory))
        return AC_OVER_MEMORY;
    return limits->max_cpu_us && (uint64_t)spent.total_us > limits->max_cpu_us ? AC_OVER_CPU_TIME : 0;
}

/* Whether the figures have grown enough, since the last yes, to be worth waking the host. */
static int has_news(void)
{
    static int64_t told_peak, told_us;
    if (peak <= told_peak + told_peak / 32 && spent.total_us <= told_us + told_us / 32 + PERIOD_US)
        return 0;
    told_peak = peak;
    told_us = spent.total_us;
    return 1;
}

/* The keeper calls this each time that it wakes, until it is killing the tree. */
void ac_limits_enforce(void)
{
    if (ac_limits_pause_us() != 0)
        return;
    if (!ac_keeper.message.over)
        ac_keeper.message.over = sample();
    if (ac_keeper.message.over) {
        ac_keeper_kill(); /* first, since the host may take our CPU when it hears */
        ac_keeper_tell(AC_USAGE);
    } else if (ac_keeper_has_room() && has_news()) {
        ac_keeper_tell(AC_USAGE);
    }
}

/* Adds what we know to a message, which has what the reaped children used. */
void ac_limits_account(struct ac_message *message)
{
    struct ac_exit *usage = &message->exit;
    if (!limits)
        return;
    if (!message->over && !ac_keeper.is_killing)
        message->over = ac_cgroup_verdict();
    raise_to(&spent, usage->user_us + usage->system_us, usage->system_us);
    consult_kernel();
    usage->system_us = spent.system_us;
    usage->user_us = ac_larger(spent.total_us - spent.system_us, usage->user_us);
    /* Without the kernel's figure, one process's own peak may have come between two samples. */
    usage->peak_memory = ac_cgroup_peak() < 0 ? ac_larger(peak, usage->max_rss_kib * 1024) : peak;
}
