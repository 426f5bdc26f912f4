/* What the tree has used so far: CPU time, page faults and writes to disk.
 *
 * Each total is a lower bound, which every source below may raise and none may lower. */
#include "watch.h"

#include <sys/prctl.h>
#include <sys/resource.h>

int64_t ac_totals[AC_FIGURES];

static int cpu_counter = -1;
static int time_went_missing;

/* Opens a software perf counter, which the future descendants of `pid` inherit.
 * Containers and some distributions refuse it. */
long ac_open_counter(int event, int pid, int sample_period, uint64_t flags)
{
    enum { SOFTWARE = 1, CLOSE_ON_EXEC = 8 };
    enum { INHERIT = 1 << 1, NOT_IN_KERNEL = 3 << 5 /* and so it needs no privilege */ };
    static struct {
        uint32_t type, size;
        uint64_t event, sample_period, unused[2], flags, more[2];
    } wanted = {SOFTWARE, sizeof wanted, 0, 0, {0}, 0, {0}};
    /* A seccomp filter may answer this call by killing us, as systemd's do by default. */
    if (RAW(SYS_prctl, PR_GET_SECCOMP) > 0)
        return -EPERM;
    wanted.event = (uint64_t)event;
    wanted.sample_period = (uint64_t)sample_period;
    wanted.flags = flags | INHERIT | NOT_IN_KERNEL;
    return RAW(SYS_perf_event_open, &wanted, pid, -1, -1, CLOSE_ON_EXEC);
}

/* A perf counter has the time of even those processes that live between two samples, and that
 * nobody waits for. It is opened on the adopted child, or else on ourselves, to be inherited and
 * to start at the child's exec. */
void ac_count_cpu_time(int adopted)
{
    enum { TASK_CLOCK = 1, FROM_EXEC = 1 | 1 << 12 };
    cpu_counter = (int)ac_open_counter(TASK_CLOCK, adopted, 0, adopted ? 0 : FROM_EXEC);
    if (cpu_counter >= 0)
        ac_keeper_watch(cpu_counter, 0);
}

/* What our own children had used when we reaped them. Returns the largest resident size. */
static int64_t read_reaped(int64_t *figures)
{
    struct ac_rusage usage;
    struct ac_exit reaped;
    ac_clear(&usage, sizeof usage);
    ac_clear(figures, AC_FIGURES * sizeof *figures);
    RAW(SYS_getrusage, RUSAGE_CHILDREN, &usage);
    ac_copy_usage(&reaped, &usage);
    figures[AC_CPU_US] = reaped.user_us + reaped.system_us;
    figures[AC_SYSTEM_US] = reaped.system_us;
    figures[AC_FAULTS] = usage.minor_faults + usage.major_faults;
    if (reaped.disk_written) /* Our own file has the rest. We write next to nothing ourselves. */
        ac_read_io((int)RAW(SYS_getpid), figures);
    figures[AC_DIRTIED] = reaped.disk_written;
    return reaped.max_rss_kib * 1024;
}

/* The kernel counts a page twice if the data for it was not yet mapped, as in a fresh buffer of
 * zeros: it changes the page, cancels that, and tries again. But deleting a file cancels its pages
 * too, and those must count. So this takes the largest of several lower bounds. */
static void work_out_writes(int closes)
{
    const int64_t dirtied = ac_totals[AC_DIRTIED], sent = ac_totals[AC_SENT];
    int64_t *written = &ac_totals[AC_WRITTEN];
    ac_raise(written, dirtied - ac_totals[AC_CANCELLED]);
    ac_raise(written, ac_smaller(dirtied, sent));
    ac_raise(written, dirtied / 2);
    if (closes) /* Until then a long write() may be under way, and not yet count as sent. */
        ac_raise(written, dirtied - sent);
}

/* Call it right after `ac_update_members`, before anything more is reaped. `closes` says that
 * the tree has finished a piece of work.
 *
 * The dead have used at least what their reapers were credited with, and at least what we last
 * saw of them. Only the second has the children of a parent that ignores SIGCHLD. */
void ac_add_up_totals(int closes)
{
    enum { ROUNDING_US = 20000 }; /* /proc gives a member's credit in two counts of ticks */
    int64_t living[AC_FIGURES], credited[AC_FIGURES];
    ac_clear(living, sizeof living);
    read_reaped(credited);
    for (int i = 0; i < ac_tree.count; i++) {
        const struct ac_member *member = &ac_tree.members[i];
        ac_add_own_use(living, member);
        credited[AC_CPU_US] += member->stat.reaped.total_us;
        credited[AC_SYSTEM_US] += member->stat.reaped.system_us;
        credited[AC_FAULTS] += member->stat.reaped_faults;
        for (int j = 0; j < AC_IO_FIGURES; j++)
            credited[j] += member->io[j] - member->own_io[j];
        time_went_missing |= member->stat.ignores_children;
    }
    for (int i = 0; i < AC_FIGURES; i++)
        ac_raise(&ac_totals[i], living[i] + ac_larger(credited[i], ac_tree.departed[i]));
    work_out_writes(closes);
    int64_t uncredited_us = ac_tree.departed[AC_CPU_US] - credited[AC_CPU_US];
    time_went_missing |= uncredited_us > (int64_t)ROUNDING_US * ac_tree.count;
}

/* Raises the totals to what the kernel has counted for us, which is safe at any moment.
 * Returns the largest resident size that a reaped process reached. */
int64_t ac_raise_totals(void)
{
    int64_t reaped[AC_FIGURES], largest = read_reaped(reaped), counted_ns;
    for (int i = 0; i < AC_FIGURES; i++)
        ac_raise(&ac_totals[i], reaped[i]);
    work_out_writes(0);

    struct ac_time in_cgroup;
    ac_cgroup_time(&in_cgroup);
    ac_raise(&ac_totals[AC_CPU_US], in_cgroup.total_us);
    ac_raise(&ac_totals[AC_SYSTEM_US], in_cgroup.system_us);
    /* The counter also runs while a hypervisor has the CPU, so it is only a last resort. */
    if (time_went_missing && RAW(SYS_read, cpu_counter, &counted_ns, sizeof counted_ns) > 0)
        ac_raise(&ac_totals[AC_CPU_US], counted_ns / 1000);
    return largest;
}
