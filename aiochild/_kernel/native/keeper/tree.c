/* How the keeper finds and signals its descendants. It reads each process's parent
 * from /proc, because the `children` files are missing on many kernels. */
#include "keeper.h"

/* A descriptor for each level. SIGKILL reaches the rest on later passes. */
enum { DEPTH_LIMIT = 512 };

struct family {
    int parent, first_child, next_sibling;
};

struct sweep {
    struct family *by_pid;
    int self, signal, spared;
    int parent; /* whose list of children is being read */
};

/* Our own child's number, and so its group's, is pinned until we reap it. */
static void kill_child(int pid, void *unused)
{
    (void)unused;
    RAW(SYS_kill, -pid, SIGKILL);
    RAW(SYS_kill, pid, SIGKILL);
}

static void add_child(struct sweep *sweep, int parent, int pid)
{
    /* At once, or a process that forks and exits in a loop could outrun the scan. */
    if (parent == sweep->self && sweep->signal == SIGKILL)
        kill_child(pid, 0);
    if (sweep->by_pid && parent > 0 && parent < AC_PID_LIMIT) {
        sweep->by_pid[pid].parent = parent;
        sweep->by_pid[pid].next_sibling = sweep->by_pid[parent].first_child;
        sweep->by_pid[parent].first_child = pid;
    }
}

static void record(int pid, void *context)
{
    struct sweep *sweep = context;
    if (pid != sweep->self && pid < AC_PID_LIMIT && !(sweep->by_pid && sweep->by_pid[pid].parent))
        add_child(sweep, ac_parent_of(pid), pid);
}

static void record_if_missed(int pid, void *context)
{
    struct sweep *sweep = context;
    if (pid < AC_PID_LIMIT && !(sweep->by_pid && sweep->by_pid[pid].parent))
        add_child(sweep, sweep->parent, pid);
}

/* A process may have been forked since the scan. And with hidepid, one that is not dumpable shows
 * only in its parent's list. */
static void find_missed_children(struct sweep *sweep, int parent)
{
    sweep->parent = parent;
    ac_each_child(parent, parent == sweep->self, record_if_missed, sweep);
}

static void cross_off(int pid, void *wanted)
{
    if (pid == *(int *)wanted)
        *(int *)wanted = 0;
}

static int is_child(int pid, int parent)
{
    int shown = ac_parent_of(pid);
    if (shown >= 0)
        return shown == parent;
    ac_each_child(parent, 0, cross_off, &pid);
    return pid == 0;
}

/* With a pidfd already open for `pid`: is that process still one of ours? Its
 * parent's number counts only while the parent that we verified is unreaped. */
static int is_descendant(const struct sweep *sweep, int pid, int parent, long parent_fd)
{
    if (is_child(pid, parent) && RAW(AC_SYS_PIDFD_SEND_SIGNAL, parent_fd, 0, 0, 0) == 0)
        return 1;
    return is_child(pid, sweep->self);
}

/* Parents come first, so that a shell cannot react to the death of its child. */
static void signal_children(struct sweep *sweep, int parent, long parent_fd, int depth)
{
    int pid = sweep->by_pid[parent].first_child;
    for (; pid; pid = sweep->by_pid[pid].next_sibling) {
        long fd = RAW(AC_SYS_PIDFD_OPEN, pid, 0);
        if (sweep->signal != SIGKILL) /* which finds them later, as our own orphans */
            find_missed_children(sweep, pid);
        int signal = pid == sweep->spared ? 0 : sweep->signal;
        int reached = fd >= 0 && (depth == 0 || is_descendant(sweep, pid, parent, parent_fd)) &&
                      RAW(AC_SYS_PIDFD_SEND_SIGNAL, fd, signal, 0, 0) == 0;
        if (reached && depth < DEPTH_LIMIT)
            signal_children(sweep, pid, fd, depth + 1);
        else if (!reached && depth == 0) /* without pidfds, only pinned numbers are safe */
            RAW(SYS_kill, RAW(SYS_getpgid, pid) == pid ? -pid : pid, signal);
        if (fd >= 0)
            RAW(SYS_close, fd);
    }
}

/* One pass. The caller repeats SIGKILL until it has no child left. Any other signal passes over
 * the process `spared`, unless that is 0. */
void ac_signal_descendants(int signal, int spared)
{
    const size_t size = AC_PID_LIMIT * sizeof(struct family); /* few pages are touched */
    if (signal == SIGKILL) /* A storm is mostly one group, and grows while we scan. */
        ac_each_child((int)RAW(SYS_getpid), 1, kill_child, 0);
    struct sweep sweep = {ac_map(size), (int)RAW(SYS_getpid), signal, spared, 0};
    ac_each_process(record, &sweep);
    find_missed_children(&sweep, sweep.self);
    if (sweep.by_pid) {
        signal_children(&sweep, sweep.self, -1, 0);
        RAW(SYS_munmap, sweep.by_pid, size);
    }
}
