/* The keeper: a subreaper between the host and a child with contain="tree".
 *
 * It starts with every signal blocked, runs the plan in a child, reports on the
 * control socket (see api.h), and exits when it has no descendant left. With `limits`
 * it also samples the tree. It has no libc, so that it starts fast and adds nothing to the
 * child's peak memory.
 *
 * The same program changes a child's ids, which must not be done in the host's memory.
 * It then execs the child's own program, and keeps nothing. */
#include "keeper.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { CONTROL, HOST, CHILD_SIGNALS, REPORT, WATCHED };

static struct pollfd watched[WATCHED];
static struct ac_message message;
static int child_fd = -1;
static int tethered, watching, killing;

static void tell(int kind)
{
    struct ac_rusage usage;
    if (RAW(SYS_getrusage, RUSAGE_CHILDREN, &usage) == 0)
        ac_copy_usage(&message.exit, &usage);
    if (watching) {
        if (!message.over && !killing)
            message.over = ac_cgroup_verdict();
        ac_limits_account(&message.exit);
    }
    if (kind == AC_EMPTY)
        ac_cgroup_remove();
    message.kind = kind;
    size_t count = kind == AC_STARTED && child_fd >= 0;
    /* If the user has too many descriptors in flight, the news still matters. */
    if (ac_send_rights(watched[CONTROL].fd, &message, sizeof message, &child_fd, count) < 0)
        ac_send_rights(watched[CONTROL].fd, &message, sizeof message, 0, 0);
}

static long need(int step, long result)
{
    if (result >= 0)
        return result;
    message.report.step = step;
    message.report.error = (int32_t)-result;
    tell(AC_FAILED);
    tell(AC_EMPTY);
    ac_exit_now(1);
}

/* It is the last of the moves, and no business of the child's. */
static int take_channel(struct ac_block *block)
{
    struct ac_move *move = &ac_moves(block)[block->plan.move_count - 1];
    int channel = move->source;
    move->source = AC_FROM_STDOUT;
    return channel;
}

static void host_is_gone(void)
{
    if (!tethered && !watching)
        ac_exit_now(0);
    killing |= tethered;
    watched[CONTROL].fd = watched[HOST].fd = -1;
}

static int run_plan(void *block)
{
    ac_set_up(block);
    ac_finish(block);
}

/* Returns 0 in a child that has a copy of our memory. */
static long fork_child(struct ac_block *block)
{
    long pid = block->plan.watch & AC_WATCH_BY_CLONE3 ? ac_cgroup_fork() : -ENOSYS;
    if (pid >= 0)
        return pid;
#if AC_TRAMPOLINE
    /* Even our few pages take a while to copy. So it shares them, as the host's does. */
    static _Alignas(16) char stack[AC_STACK_SIZE];
    if (!(block->plan.flags & AC_SET_IDS) && !(block->plan.watch & AC_WATCH_CGROUP)) {
        long top = (long)(stack + sizeof stack);
        block->sharing = 1;
        return ac_trampoline(SYS_clone, SIGCHLD | CLONE_VM, top, 0, 0, run_plan, block);
    }
    pid = RAW(SYS_clone, SIGCHLD);
#else
    pid = fork();
    pid = pid < 0 ? -errno : pid;
#endif
    if (pid == 0)
        ac_cgroup_join(block);
    return pid;
}

/* Returns a descriptor to keep open, or less than 0. */
static int start_watching(struct ac_block *block)
{
    const struct ac_plan *plan = &block->plan;
    if (plan->watch & AC_WATCH_CGROUP)
        need(AC_STEP_CGROUP, ac_cgroup_create(plan, ac_cgroup_path(block), &message.report.index));
    watching = 1;
    return ac_limits_begin(plan);
}

static void start_child(struct ac_block *block)
{
    uint64_t only_child = (uint64_t)1 << (SIGCHLD - 1);
    static const unsigned long to_default[8];
    int report[2];
    RAW(SYS_rt_sigaction, SIGCHLD, to_default, 0, 8); /* the host may ignore it */
    need(AC_STEP_SUBREAPER, RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1));
    need(AC_STEP_PROC, ac_proc_is_ours() ? 0 : -ENOENT);
    long signals = RAW(SYS_signalfd4, -1, &only_child, sizeof only_child, O_CLOEXEC | O_NONBLOCK);
    watched[CHILD_SIGNALS].fd = (int)need(AC_STEP_KEEPER, signals);
    need(AC_STEP_KEEPER, RAW(SYS_pipe2, report, O_CLOEXEC));
    watched[REPORT].fd = report[0];

    /* A fork of the host may hold the socket open, so watch its pidfd as well. */
    tethered = block->plan.flags & AC_TETHER;
    watched[HOST].fd = (int)RAW(AC_SYS_PIDFD_OPEN, block->plan.parent, 0);
    long parent = RAW(SYS_getppid);
    if (parent == 0) /* the host is outside our PID namespace */
        watched[HOST].fd = -1;
    else if (parent != block->plan.parent)
        ac_exit_now(0);

    /* Leave the host's group, so that a SIGKILL to that group spares us. A child
     * that stays in the group has to be born there first. */
    if (block->plan.flags & (AC_NEW_GROUP | AC_NEW_SESSION))
        RAW(SYS_setpgid, 0, 0);
    block->plan.parent = (int32_t)RAW(SYS_getpid);
    block->plan.report_fd = report[1];
    int counter = block->plan.watch ? start_watching(block) : -1;
    long pid = fork_child(block);
    if (pid == 0)
        run_plan(block);
    message.pid = (int32_t)need(AC_STEP_FORK, pid);
    RAW(SYS_setpgid, 0, 0);
    if (block->plan.max_processes)
        ac_limits_get_ahead();

    struct ac_move keep[WATCHED];
    for (int i = 0; i < WATCHED; i++)
        keep[i].source = watched[i].fd;
    ac_close_others(0, keep, WATCHED, counter);
    child_fd = (int)RAW(AC_SYS_PIDFD_OPEN, pid, 0);
    if (tethered) { /* for when we are killed too */
        int tether[2];
        ac_tether_tie(ac_tether_target(block->plan.flags, (int)pid), tether);
    }
}

static void report_start(void)
{
    if (watched[REPORT].fd < 0)
        return;
    long size = RAW(SYS_read, watched[REPORT].fd, &message.report, sizeof message.report);
    RAW(SYS_close, watched[REPORT].fd);
    watched[REPORT].fd = -1;
    tell(size > 0 ? AC_FAILED : AC_STARTED);
}

/* Returns how many it reaped. It is bounded, so that a storm cannot starve requests. */
static int reap(void)
{
    static int child_reaped;
    char pending[128];
    RAW(SYS_read, watched[CHILD_SIGNALS].fd, pending, sizeof pending);
    int count = 0;
    for (; count < 1024; count++) {
        int status;
        long pid = RAW(SYS_wait4, -1, &status, WNOHANG | __WALL, 0);
        if (pid == 0)
            break;
        if (pid < 0) {
            if (pid == -ECHILD)
                tell(AC_EMPTY);
            ac_exit_now(pid != -ECHILD);
        }
        if (pid == message.pid && !child_reaped && !WIFSTOPPED(status)) {
            child_reaped = 1;
            report_start();
            message.exit.status = status;
            tell(AC_EXITED);
        }
    }
    return count;
}

static int is_ready(int fd, short event)
{
    struct pollfd entry = {fd, event, 0};
    long now[2] = {0, 0};
    return RAW(SYS_ppoll, &entry, 1, now, 0, 0) == 1;
}

/* Until its exec the child may share our memory, and blocks every signal that it can. If it
 * has reported a failure, it never gets that far. */
static int is_starting(void)
{
    int report = watched[REPORT].fd;
    return report < 0 ? message.report.step != 0 : !is_ready(report, POLLHUP);
}

static void obey(void)
{
    int32_t signal;
    if (RAW(SYS_read, watched[CONTROL].fd, &signal, sizeof signal) != sizeof signal)
        host_is_gone();
    else if (signal == SIGKILL || is_starting())
        killing = 1;
    else
        ac_signal_descendants(signal);
}

/* News of the usage must leave room on the socket for the messages that matter. */
static int host_is_listening(void)
{
    return is_ready(watched[CONTROL].fd, POLLOUT);
}

static void enforce_limits(void)
{
    if (ac_limits_pause_us())
        return;
    if (!message.over)
        message.over = ac_limits_sample();
    if (message.over) {
        killing = 1;
        ac_signal_descendants(SIGKILL); /* first, since the host may take our CPU when it hears */
        tell(AC_USAGE);
    } else if (watched[REPORT].fd < 0 && host_is_listening() && ac_limits_have_news()) {
        tell(AC_USAGE);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2) /* for ac_probe_exec */
        ac_sleep_us(30000000);
    struct ac_block *block = ac_take_over(argv + argc + 1);
    if (!block)
        return 127;
    if (!(block->plan.flags & AC_KEPT)) {
        RAW(SYS_fcntl, block->plan.report_fd, F_SETFD, FD_CLOEXEC);
        ac_finish(block);
    }
    for (int i = 0; i < WATCHED; i++)
        watched[i].events = POLLIN;
    watched[CONTROL].fd = take_channel(block);
    start_child(block);

    for (long pause_ms = 0, reaped = 0;;) {
        /* What resists SIGKILL is tried again less and less often. */
        pause_ms = reaped || !killing ? 0 : pause_ms < 500 ? pause_ms * 2 + 1 : pause_ms;
        long pause[2] = {0, pause_ms * 1000000};
        if (watching && !killing && !reaped)
            pause[1] = (long)ac_limits_pause_us() * 1000;
        int is_timed = killing || reaped || watching;
        long ready = RAW(SYS_ppoll, watched, WATCHED, is_timed ? pause : 0, 0, 0);
        if (ready < 0 && ready != -EINTR) {
            killing = 1; /* we can no longer hear the host */
            ac_sleep_us(pause_ms * 1000);
        }
        if (watched[REPORT].revents)
            report_start();
        if (watched[CONTROL].revents)
            obey();
        if (watched[HOST].revents)
            host_is_gone();
        reaped = reap();
        if (watching && !killing)
            enforce_limits();
        if (killing) {
            ac_cgroup_kill();
            ac_signal_descendants(SIGKILL);
        }
    }
}

#if AC_TRAMPOLINE
__attribute__((used)) static void enter(long *stack)
{
    ac_exit_now(main((int)stack[0], (char **)(stack + 1)));
}

#ifdef __x86_64__
__asm__(".text\n.globl _start\n_start: xor %ebp, %ebp\nmov %rsp, %rdi\ncall enter\n");
#else
__asm__(".text\n.globl _start\n_start: mov x29, xzr\nmov x0, sp\nbl enter\n");
#endif
#endif
