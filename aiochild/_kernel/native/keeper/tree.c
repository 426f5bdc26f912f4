/* How the keeper finds and signals its descendants. It reads each process's parent
 * from /proc, because the `children` files are missing on many kernels. */
#include "native.h"

enum {
    PID_LIMIT = 1 << 22,
    DEPTH_LIMIT = 512 /* a descriptor for each level; SIGKILL reaches the rest on later passes */
};

struct family {
    int first_child, next_sibling;
};

struct sweep {
    struct family *by_pid;
    int self, signal;
};

/* A /proc mounted for another PID namespace would give us strangers' numbers. */
int ac_proc_is_ours(void)
{
    char text[16];
    long size = RAW(SYS_readlinkat, AT_FDCWD, "/proc/self", text, sizeof text - 1);
    if (size <= 0)
        return 0;
    text[size] = 0;
    return ac_parse_number(text) == RAW(SYS_getpid);
}

static int parent_of(int pid)
{
    char text[160], *end = text;
    for (const char *part = "/proc/"; *part;)
        *end++ = *part++;
    end = ac_format_number(end, pid);
    for (const char *part = "/stat"; (*end++ = *part++);) {
    }
    long fd = ac_open(text, O_RDONLY);
    if (fd < 0)
        return -1;
    long size = RAW(SYS_read, fd, text, sizeof text - 1);
    RAW(SYS_close, fd);
    /* "pid (name) S ppid ...", where the name may itself hold brackets. */
    for (long at = size - 5; at > 0; at--) {
        if (text[at] == ')') {
            text[size] = 0;
            return ac_parse_number(text + at + 4);
        }
    }
    return -1;
}

/* Our own child's number, and so its group's, is pinned until we reap it. */
static void kill_child(int pid)
{
    RAW(SYS_kill, -pid, SIGKILL);
    RAW(SYS_kill, pid, SIGKILL);
}

static void record(int pid, void *context)
{
    struct sweep *sweep = context;
    int parent = pid == sweep->self || pid >= PID_LIMIT ? -1 : parent_of(pid);
    /* At once, or a process that forks and exits in a loop could outrun the scan. */
    if (parent == sweep->self && sweep->signal == SIGKILL)
        kill_child(pid);
    if (sweep->by_pid && parent > 0 && parent < PID_LIMIT) {
        sweep->by_pid[pid].next_sibling = sweep->by_pid[parent].first_child;
        sweep->by_pid[parent].first_child = pid;
    }
}

/* With a pidfd already open for `pid`: is that process still one of ours? Its
 * parent's number counts only while the parent that we verified is unreaped. */
static int is_descendant(const struct sweep *sweep, int pid, int parent, long parent_fd)
{
    if (parent_of(pid) == parent && RAW(AC_SYS_PIDFD_SEND_SIGNAL, parent_fd, 0, 0, 0) == 0)
        return 1;
    return parent_of(pid) == sweep->self;
}

/* Parents come first, so that a shell cannot react to the death of its child. */
static void signal_children(const struct sweep *sweep, int parent, long parent_fd, int depth)
{
    int pid = sweep->by_pid[parent].first_child;
    for (; pid; pid = sweep->by_pid[pid].next_sibling) {
        long fd = RAW(AC_SYS_PIDFD_OPEN, pid, 0);
        int reached = fd >= 0 && (depth == 0 || is_descendant(sweep, pid, parent, parent_fd)) &&
                      RAW(AC_SYS_PIDFD_SEND_SIGNAL, fd, sweep->signal, 0, 0) == 0;
        if (reached && depth < DEPTH_LIMIT)
            signal_children(sweep, pid, fd, depth + 1);
        else if (!reached && depth == 0) /* without pidfds, only pinned numbers are safe */
            RAW(SYS_kill, RAW(SYS_getpgid, pid) == pid ? -pid : pid, sweep->signal);
        if (fd >= 0)
            RAW(SYS_close, fd);
    }
}

/* One pass. The caller repeats SIGKILL until it has no child left. */
void ac_signal_descendants(int signal)
{
    const size_t size = PID_LIMIT * sizeof(struct family); /* sparse: few pages are touched */
    struct sweep sweep = {ac_map(size), (int)RAW(SYS_getpid), signal};
    long proc = ac_open("/proc", O_RDONLY | O_DIRECTORY);
    if (proc >= 0) {
        ac_each_number((int)proc, record, &sweep);
        RAW(SYS_close, proc);
    }
    if (sweep.by_pid) {
        signal_children(&sweep, sweep.self, -1, 0);
        RAW(SYS_munmap, sweep.by_pid, size);
    }
}
