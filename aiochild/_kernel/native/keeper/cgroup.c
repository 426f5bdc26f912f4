/* The child's own cgroup. The keeper makes and removes it, since it outlives a killed host.
 * With none, every function does nothing. */
#include "keeper.h"

/* pids.max counts threads, which `processes` does not. So it is set higher, as a wall that
 * no storm can pass between two samples. */
enum { SPARE_THREADS = 512, THREADS_EACH = 16 };

static const char *folder;
static int limits_memory;

/* We keep no descriptor, so that there is none to spare when the keeper closes its own. */
static long open_file(const char *directory, const char *name, int flags)
{
    long parent = ac_open(directory, O_PATH | O_DIRECTORY);
    if (parent < 0)
        return parent;
    long fd = RAW(SYS_openat, parent, name, flags | O_CLOEXEC);
    RAW(SYS_close, parent);
    return fd;
}

static long write_text(const char *directory, const char *name, const char *text)
{
    return ac_write_and_close(open_file(directory, name, O_WRONLY), text);
}

static long write_number(const char *name, uint64_t value)
{
    char text[24], *start = text + sizeof text;
    *--start = 0;
    do
        *--start = (char)('0' + value % 10);
    while (value /= 10);
    return write_text(folder, name, start);
}

static int64_t read_number(const char *name, const char *key)
{
    char text[512];
    long directory = folder ? ac_open(folder, O_PATH | O_DIRECTORY) : -1;
    if (directory < 0)
        return -1;
    ac_read_text((int)directory, name, text, sizeof text);
    RAW(SYS_close, directory);
    return ac_value_after(text, key);
}

/* Has the caller's folder hand a controller down, unless `file` shows that it does. */
static long enable(const char *change, const char *file)
{
    if (read_number(file, "") >= 0)
        return 0;
    return write_text(folder, "../cgroup.subtree_control", change);
}

static long limit_memory(uint64_t bytes)
{
    long result = enable("+memory", "memory.max");
    limits_memory = 1;
    if (result < 0 || (result = write_number("memory.max", bytes)) < 0)
        return result;
    write_number("memory.swap.max", 0); /* missing where swap is not accounted */
    return write_number("memory.oom.group", 1);
}

static long limit_tasks(uint64_t processes)
{
    long result = enable("+pids", "pids.max");
    uint64_t tasks = SPARE_THREADS + THREADS_EACH * processes;
    return result < 0 || tasks >= AC_PID_LIMIT ? result : write_number("pids.max", tasks);
}

/* Makes the cgroup, and moves an adopted child into it. A failure is a failure to start. */
void ac_cgroup_create(const struct ac_limits *limits, const char *path, int adopted)
{
    ac_keeper_need(AC_STEP_CGROUP, RAW(SYS_mkdirat, AT_FDCWD, path, 0755), AC_CGROUP_CREATE);
    folder = path;
    write_number("cgroup.max.depth", 0); /* one below it would keep it from being removed */
    if (limits->max_memory)
        ac_keeper_need(AC_STEP_CGROUP, limit_memory(limits->max_memory), AC_CGROUP_MEMORY);
    if (limits->max_processes)
        ac_keeper_need(AC_STEP_CGROUP, limit_tasks(limits->max_processes), AC_CGROUP_PIDS);
    if (adopted)
        ac_keeper_need(AC_STEP_CGROUP, write_number("cgroup.procs", adopted), AC_CGROUP_JOIN);
}

/* Forks a child that is born in the cgroup. If that fails, use `ac_cgroup_join`. */
long ac_cgroup_fork(void)
{
    long fd = folder && AC_TRAMPOLINE ? ac_open(folder, O_RDONLY | O_DIRECTORY) : -ENOSYS;
    if (fd < 0)
        return fd;
    static struct {
        uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, unused[5], cgroup;
    } arguments;
    arguments.flags = (uint64_t)1 << 33; /* CLONE_INTO_CGROUP */
    arguments.exit_signal = SIGCHLD;
    arguments.cgroup = (uint64_t)fd;
    long pid = RAW(AC_SYS_CLONE3, &arguments, sizeof arguments);
    RAW(SYS_close, fd);
    return pid;
}

/* For the child, before it does anything else. */
void ac_cgroup_join(struct ac_block *block)
{
    if (folder)
        ac_check(block, AC_STEP_CGROUP, write_number("cgroup.procs", 0), AC_CGROUP_JOIN);
}

/* The kernel notes a refused fork in our cgroup even if an ancestor's limit refused it. */
static int has_hit_the_wall(void)
{
    if (read_number("pids.events", "max ") <= 0)
        return 0;
    int64_t wall = read_number("pids.max", ""), most = read_number("pids.peak", "");
    if (most < 0) /* before Linux 6.1 */
        most = read_number("pids.current", "");
    return wall > 0 && most >= wall;
}

/* The limit that the kernel has had to enforce, or 0. */
int ac_cgroup_verdict(void)
{
    if (limits_memory && read_number("memory.events", "oom ") > 0)
        return AC_OVER_MEMORY;
    return has_hit_the_wall() ? AC_OVER_PROCESSES : 0;
}

/* -1 without the memory controller, and before Linux 5.19. */
int64_t ac_cgroup_peak(void)
{
    return read_number("memory.peak", "");
}

/* -1 with no cgroup. */
void ac_cgroup_time(struct ac_time *time)
{
    time->total_us = read_number("cpu.stat", "usage_usec ");
    time->system_us = read_number("cpu.stat", "system_usec ");
}

void ac_cgroup_kill(void)
{
    if (folder)
        write_number("cgroup.kill", 1);
}

void ac_cgroup_remove(void)
{
    /* A process that nobody had to reap may not quite have left. */
    for (int tries = 0; folder && tries < 500; tries++) {
        if (RAW(SYS_unlinkat, AT_FDCWD, folder, AT_REMOVEDIR) != -EBUSY)
            break;
        ac_cgroup_kill();
        ac_sleep_us(1000);
    }
    folder = 0;
}
