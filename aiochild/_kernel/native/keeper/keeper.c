/* The keeper: a subreaper between the host and a child whose plan needs one.
 *
 * It starts with every signal blocked, runs the plan in a child, reports on the channel (see
 * api/keeper.h), and exits when nothing that it contains is left. It has no libc, so that it
 * starts fast and adds nothing to the child's peak memory. guard.c protects it.
 *
 * The same program changes a child's ids, which must not be done in the host's memory.
 * It then execs the child's own program, and keeps nothing. */
#include "keeper.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

struct ac_keeper ac_keeper;

static struct ac_family family; /* what is contained, unless that is the whole tree */
static int holds_tree, tethered, is_needed_by_daemons;
static int is_released; /* The host has been told that nothing is left, but daemons live on. */
static int report_fd = -1, child_fd = -1;

/* ---- The other parts' duties ---- */

/* Before the child is made. */
static void begin_duties(struct ac_block *block)
{
    ac_folders_make(block);
    ac_supervisor_prepare(block);
    ac_limits_begin(block);
}

/* Once no descendant is left, or the child could not be made. The host may be dead. */
void ac_keeper_end_duties(void)
{
    ac_cgroup_remove();
    ac_folders_remove();
}

/* ---- Descriptors ---- */

enum { WATCH_CAPACITY = 16 };

static struct {
    int fd;
    void (*handler)(int);
} watches[WATCH_CAPACITY];
static int watch_count;

void ac_keeper_watch(int fd, void (*handler)(int))
{
    ac_keeper_need(AC_STEP_KEEPER, watch_count < WATCH_CAPACITY ? 0 : -EMFILE, 0);
    watches[watch_count].fd = fd;
    watches[watch_count++].handler = handler;
}

void ac_keeper_unwatch(int fd)
{
    for (int i = 0; i < watch_count; i++)
        if (watches[i].fd == fd)
            watches[i].fd = -1;
    RAW(SYS_close, fd);
}

static void close_unwatched(void)
{
    struct ac_move keep[WATCH_CAPACITY];
    for (int i = 0; i < watch_count; i++)
        keep[i].source = watches[i].fd;
    ac_close_others(0, keep, (size_t)watch_count, -1);
}

/* Waits for up to `pause_us`, or for ever if that is negative, and calls the handlers. */
static void handle_events(int64_t pause_us)
{
    struct pollfd polled[WATCH_CAPACITY];
    const int count = watch_count;
    for (int i = 0; i < count; i++) {
        polled[i].fd = watches[i].handler ? watches[i].fd : -1;
        polled[i].events = POLLIN;
        polled[i].revents = 0;
    }
    long pause[2] = {(long)(pause_us / 1000000), (long)(pause_us % 1000000 * 1000)};
    long ready = RAW(SYS_ppoll, polled, count, pause_us < 0 ? 0 : pause, 0, 0);
    if (ready < 0 && ready != -EINTR) {
        ac_keeper.is_killing = 1; /* we can no longer hear the host */
        ac_sleep_us(pause_us < 0 ? 0 : (long)pause_us);
    }
    for (int i = 0; i < count; i++)
        if (polled[i].revents && watches[i].fd >= 0)
            watches[i].handler(watches[i].fd);
}

static int is_ready(int fd, short event)
{
    struct pollfd entry = {fd, event, 0};
    long now[2] = {0, 0};
    return RAW(SYS_ppoll, &entry, 1, now, 0, 0) == 1;
}

/* ---- Messages to the host ---- */

long ac_keeper_send(const void *packet, size_t size, int fd)
{
    if (ac_keeper.is_lost)
        return -EPIPE;
    return ac_send_rights(ac_keeper.channel, packet, size, &fd, fd >= 0);
}

int ac_keeper_has_room(void)
{
    return ac_keeper.has_started && is_ready(ac_keeper.channel, POLLOUT);
}

void ac_keeper_tell(int kind)
{
    struct ac_message *message = &ac_keeper.message;
    struct ac_rusage usage;
    if (RAW(SYS_getrusage, RUSAGE_CHILDREN, &usage) == 0)
        ac_copy_usage(&message->exit, &usage);
    ac_limits_account(message, kind == AC_EMPTY || kind == AC_CHECKPOINT);
    if (kind == AC_EMPTY && !is_released)
        ac_keeper_end_duties();
    message->kind = kind;
    /* If the user has too many descriptors in flight, the news still matters. */
    if (ac_keeper_send(message, sizeof *message, kind == AC_STARTED ? child_fd : -1) < 0)
        ac_keeper_send(message, sizeof *message, -1);
}

long ac_keeper_need(int step, long result, int index)
{
    if (result >= 0)
        return result;
    ac_keeper.message.report.step = step;
    ac_keeper.message.report.error = (int32_t)-result;
    ac_keeper.message.report.index = index;
    ac_keeper_tell(AC_FAILED);
    ac_keeper_tell(AC_EMPTY);
    ac_exit_now(1);
}

/* ---- The child and its descendants ---- */

static void signal_contained(int signal, int whom)
{
    const int child = family.is_reaped ? 0 : ac_keeper.message.pid;
    if (!holds_tree && !ac_keeper.is_lost)
        ac_family_signal(&family, signal, whom);
    else if (whom != AC_REQUEST_SIGNAL_LEADER)
        ac_signal_descendants(signal, whom == AC_REQUEST_SIGNAL_THE_REST ? child : 0);
    else if (child)
        RAW(SYS_kill, child, signal);
}

void ac_keeper_kill(void)
{
    ac_keeper.is_killing = 1;
    ac_cgroup_kill();
    signal_contained(SIGKILL, AC_REQUEST_SIGNAL);
}

static void report_start(int fd)
{
    struct ac_report *report = &ac_keeper.message.report;
    long size = RAW(SYS_read, fd, report, sizeof *report);
    ac_keeper_unwatch(fd);
    ac_keeper.has_started = 1;
    ac_keeper_tell(size > 0 ? AC_FAILED : AC_STARTED);
}

/* Until its exec the child may share our memory, and blocks every signal that it can. If it
 * has reported a failure, it never gets that far. */
static int is_starting(void)
{
    return ac_keeper.has_started ? ac_keeper.message.report.step != 0
                                 : !is_ready(report_fd, POLLHUP);
}

static void take_signal(int fd)
{
    char pending[128];
    RAW(SYS_read, fd, pending, sizeof pending);
}

/* Returns how many it reaped. It is bounded, so that a storm cannot starve requests. */
static int reap(void)
{
    int count = 0;
    for (; count < 1024; count++) {
        int status;
        long pid = RAW(SYS_wait4, -1, &status, WNOHANG | __WALL, 0);
        if (pid == 0)
            break;
        if (pid < 0) {
            if (is_released)
                ac_keeper_end_duties();
            else if (pid == -ECHILD)
                ac_keeper_tell(AC_EMPTY);
            ac_exit_now(pid != -ECHILD);
        }
        if (pid == ac_keeper.message.pid && !family.is_reaped && !WIFSTOPPED(status)) {
            family.is_reaped = 1;
            if (!ac_keeper.has_started)
                report_start(report_fd);
            ac_keeper.message.exit.status = status;
            ac_keeper_tell(AC_EXITED);
        }
    }
    return count;
}

/* Whether only what the keeper does not contain can still be keeping it. */
static int awaits_family(void)
{
    return !holds_tree && family.is_reaped && !is_released && !ac_keeper.is_lost;
}

/* The call is over, but daemons live on. A sandbox's folders and supervisor must serve them to
 * their end, so then the keeper stays, and only its guard leaves. */
static void release_host(void)
{
    is_released = is_needed_by_daemons;
    ac_keeper_tell(AC_EMPTY);
    if (!is_released)
        ac_exit_now(0);
    tethered = ac_keeper.is_killing = 0;
    ac_keeper_unwatch(ac_keeper.channel);
    ac_keeper.channel = -1;
    ac_dismiss_guard();
}

/* ---- Requests from the host ---- */

static void lose_host(int fd)
{
    ac_keeper.is_killing |= tethered;
    ac_keeper_unwatch(fd);
    if (fd == ac_keeper.channel)
        ac_keeper.channel = -1;
}

static void obey(int channel)
{
    struct ac_request request;
    if (RAW(SYS_read, channel, &request, sizeof request) != sizeof request) {
        lose_host(channel);
        return;
    }
    switch (request.kind) {
    case AC_REQUEST_SIGNAL:
    case AC_REQUEST_SIGNAL_LEADER:
    case AC_REQUEST_SIGNAL_THE_REST:
        if (is_starting() || (request.kind == AC_REQUEST_SIGNAL && request.value == SIGKILL))
            ac_keeper.is_killing = 1;
        else
            signal_contained(request.value, request.kind);
        break;
    case AC_REQUEST_CHECKPOINT:
        ac_keeper_tell(AC_CHECKPOINT);
        break;
    case AC_REQUEST_REVIEW:
        ac_limits_sample_now(request.value);
        ac_keeper_tell(AC_USAGE);
        ac_keeper_tell(AC_REVIEWED);
        break;
    case AC_REQUEST_NEW_LINE:
        ac_supervisor_forget_denials();
        break;
    }
}

/* ---- The start ---- */

static int run_plan(void *block)
{
    ac_set_up(block);
    ac_finish(block);
}

/* Returns the child's pid, or -errno. */
static long make_child(struct ac_block *block)
{
    const struct ac_limits *limits = ac_record(block, AC_RECORD_LIMITS);
    long pid = limits && limits->has_clone3 ? ac_cgroup_fork() : -ENOSYS;
    if (pid < 0) {
#if AC_TRAMPOLINE
        /* Even our few pages take a while to copy. So it shares them, as the host's does. */
        static _Alignas(16) char stack[AC_STACK_SIZE];
        if (!ac_record(block, AC_RECORD_IDENTITY) && !ac_record(block, AC_RECORD_CGROUP)) {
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
    }
    if (pid == 0)
        run_plan(block);
    return pid;
}

static void lose_fork_server(int fd)
{
    ac_keeper_tell(AC_SERVER_LOST);
    lose_host(fd);
}

/* A fork of the host may hold the channel open, so watch the host's pidfd as well. For an adopted
 * child, `host` is the fork server. */
static void watch_host(int host, void (*on_death)(int))
{
    long pidfd = RAW(AC_SYS_PIDFD_OPEN, host, 0), parent = RAW(SYS_getppid);
    if (parent > 0 && parent != host) /* it shows as 0 from a new PID namespace */
        ac_exit_now(0);
    if (parent > 0 && pidfd >= 0)
        ac_keeper_watch((int)pidfd, on_death);
}

static void start(struct ac_block *block)
{
    struct ac_plan *plan = &block->plan;
    uint64_t only_child = (uint64_t)1 << (SIGCHLD - 1);
    const struct ac_adopted *adopted = ac_record(block, AC_RECORD_ADOPTED);
    int report[2] = {adopted ? adopted->socket : -1, -1};
    ac_keeper_need(AC_STEP_SUBREAPER, RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1), 0);
    ac_keeper_need(AC_STEP_PROC, ac_proc_is_ours() ? 0 : -ENOENT, 0);
    long signals = RAW(SYS_signalfd4, -1, &only_child, sizeof only_child, O_CLOEXEC | O_NONBLOCK);
    ac_keeper_watch((int)ac_keeper_need(AC_STEP_KEEPER, signals, 0), take_signal);
    if (adopted)
        ac_keeper.message.pid = adopted->pid;
    else
        ac_keeper_need(AC_STEP_KEEPER, RAW(SYS_pipe2, report, O_CLOEXEC), 0);
    ac_keeper_watch(report_fd = report[0], report_start);
    ac_keeper_watch(ac_keeper.channel, obey);
    tethered = plan->flags & AC_TETHER;
    holds_tree = plan->contain == AC_CONTAIN_TREE;
    is_needed_by_daemons = ac_record(block, AC_RECORD_SANDBOX) != 0;

    /* Leave the host's group, so that a SIGKILL to that group spares us. A child
     * that stays in the group has to be born there first. */
    if (plan->flags & (AC_NEW_GROUP | AC_NEW_SESSION))
        RAW(SYS_setpgid, 0, 0);
    plan->parent = ac_keeper.message.keeper = (int32_t)RAW(SYS_getpid);
    plan->report_fd = report[1];
    begin_duties(block);
    if (!adopted)
        ac_keeper.message.pid = (int)ac_keeper_need(AC_STEP_FORK, make_child(block), 0);
    int pid = ac_keeper.message.pid;
    RAW(SYS_setpgid, 0, 0);
    ac_limits_child_made();
    close_unwatched();
    ac_supervisor_start(block);
    child_fd = (int)RAW(AC_SYS_PIDFD_OPEN, pid, 0);
    if (!holds_tree) {
        ac_family_open(&family, pid, (int)plan->contain, child_fd, (int)signals);
        family.keeper = ac_keeper.message.keeper;
        family.session = ac_leads_session(plan) ? pid : (int)RAW(SYS_getsid, 0);
        ac_keeper.message.session = family.session;
    }
    if (tethered) { /* for when we are killed too */
        int tether[2];
        ac_tether_tie(ac_tether_target(plan, pid), tether);
    }
    if (adopted) /* The child has been waiting for this. */
        ac_send_rights(report_fd, "", 1, 0, 0);
}

/* The channel is no business of the child's. */
static int take_channel(struct ac_block *block)
{
    struct ac_move *move = ac_moves(block);
    while (move->target != AC_CHANNEL)
        move++;
    int channel = move->source;
    move->source = AC_FROM_STDOUT;
    RAW(SYS_fcntl, channel, F_SETFD, FD_CLOEXEC);
    return channel;
}

static _Noreturn void keep(struct ac_block *block)
{
    enum { FIRST_PAUSE_US = 1000, LONGEST_LINGERING_US = 50000, LONGEST_KILLING_US = 500000 };
    start(block);
    for (int64_t retry_us = 0, reaped = 0;;) {
        /* No event says that SIGKILL was resisted, or that a process has left the session. So the
         * keeper looks again, less and less often. */
        int must_look_again = ac_keeper.is_killing || awaits_family();
        int64_t longest = ac_keeper.is_killing ? LONGEST_KILLING_US : LONGEST_LINGERING_US;
        if (reaped || !must_look_again)
            retry_us = 0;
        else if (retry_us < longest)
            retry_us = retry_us * 2 + FIRST_PAUSE_US;
        handle_events(reaped || must_look_again ? retry_us : ac_limits_pause_us());
        reaped = reap();
        if (ac_keeper.is_killing)
            ac_keeper_kill();
        else
            ac_limits_enforce();
        if (awaits_family() && ac_family_is_empty(&family) && !reap())
            release_host();
    }
}

_Noreturn void ac_keeper_main(struct ac_block *block)
{
    static const unsigned long to_default[8];
    RAW(SYS_rt_sigaction, SIGCHLD, to_default, 0, 8); /* the host may ignore it */
    ac_keeper.channel = take_channel(block);
    if (ac_record(block, AC_RECORD_ADOPTED)) { /* The fork server is this keeper's guard. */
        watch_host(block->plan.parent, lose_fork_server);
        keep(block);
    }
    watch_host(block->plan.parent, lose_host);
    ac_guard(block, keep);
}

int main(int argc, char **argv)
{
    if (argc == 2 && ac_is_same_string(argv[1], "namespaces")) { /* for ac_probe_namespaces */
        int32_t found = ac_try_namespaces();
        return RAW(SYS_write, 1, &found, sizeof found) < 0;
    }
    if (argc == 2 && ac_is_same_string(argv[1], "starter"))
        return ac_starter_main();
    if (argc == 2) /* for ac_probe_exec */
        ac_sleep_us(30000000);
    struct ac_block *block = ac_take_over(argv + argc + 1);
    if (!block)
        return 127;
    if (!(block->plan.flags & AC_KEPT))
        ac_finish(block);
    if (block->plan.flags & AC_WATCHDOG)
        ac_watchdog_main(block);
    ac_keeper_main(block);
}
