/* The child, from clone to exec.
 *
 * It runs beside the parent, in the parent's memory and with its thread pointer.
 * So: raw system calls only, no writes outside the block, and every signal
 * blocked until the parent's handlers are gone. docs/internals.md has the rules. */
#include "native.h"

#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#ifdef SYS_setresuid32 /* on 32-bit CPUs the plain calls take 16-bit ids */
enum { SET_GROUPS = SYS_setgroups32, SET_GID = SYS_setresgid32, SET_UID = SYS_setresuid32 };
#else
enum { SET_GROUPS = SYS_setgroups, SET_GID = SYS_setresgid, SET_UID = SYS_setresuid };
#endif

_Noreturn void ac_fail(struct ac_block *block, int step, long result, int index)
{
    block->report.error = (int32_t)-result;
    block->report.index = index;
    block->report.step = step;
    if (block->on_failure)
        block->on_failure(block);
    else if (block->plan.report_fd >= 0)
        RAW(SYS_write, block->plan.report_fd, &block->report, sizeof block->report);
    ac_exit_now(127);
}

static void ask_for_death_signal(const struct ac_plan *plan)
{
    /* Some sandboxes refuse this. features() says so, and the child still runs. */
    if (!(plan->flags & AC_TETHER) || RAW(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) < 0)
        return;
    /* The parent may have died first. It shows as 0 from a new PID namespace. */
    long parent = RAW(SYS_getppid);
    if (parent > 0 && parent != plan->parent)
        ac_exit_now(127);
}

static void reset_signals(struct ac_block *block)
{
    /* The kernel's struct sigaction starts with the handler; all zeros is SIG_DFL. */
    static const unsigned long to_default[8];
    const struct ac_signals *wanted = ac_record(block, AC_RECORD_SIGNALS);
    unsigned long current[8];
    for (int signal = 1; signal <= 64; signal++) {
        if (signal == SIGKILL || signal == SIGSTOP)
            continue;
        if (wanted && wanted->keep_ignored >> (signal - 1) & 1 &&
            RAW(SYS_rt_sigaction, signal, 0, current, 8) == 0 &&
            current[0] <= (unsigned long)SIG_IGN)
            continue;
        long result = RAW(SYS_rt_sigaction, signal, to_default, 0, 8);
        if (result != -EINVAL) /* emulators keep some signals for themselves */
            ac_check(block, AC_STEP_SIGNALS, result, 0);
    }
    ac_check(block, AC_STEP_SIGNALS, ac_set_signal_mask(wanted ? wanted->mask : 0, 0), 0);
}

static int has_controlling_terminal(void)
{
    long fd = ac_open("/dev/tty", O_RDONLY | O_NONBLOCK);
    if (fd >= 0)
        RAW(SYS_close, fd);
    return fd >= 0;
}

/* A background group that touches the terminal is stopped, and would hang. In a session of its
 * own it gets an error instead. */
int ac_leads_session(const struct ac_plan *plan)
{
    return plan->flags & AC_NEW_SESSION ||
           (plan->flags & AC_NEW_GROUP && has_controlling_terminal());
}

/* What was sent to the parent's group while we were still in it was not meant for us. */
static void discard_pending_signals(void)
{
    const uint64_t all = ~(uint64_t)0;
    const long now[2] = {0, 0};
    while (RAW(SYS_rt_sigtimedwait, &all, 0, now, sizeof all) > 0) {
    }
}

/* Returns whether the child now leads a session. */
static int choose_group(struct ac_block *block)
{
    uint32_t flags = block->plan.flags;
    const int32_t *joined = ac_record(block, AC_RECORD_JOIN_GROUP);
    int session = ac_leads_session(&block->plan);
    if (session)
        ac_check(block, AC_STEP_GROUP, RAW(SYS_setsid), 0);
    else if (flags & AC_NEW_GROUP)
        ac_check(block, AC_STEP_GROUP, RAW(SYS_setpgid, 0, 0), 0);
    if (joined)
        ac_check(block, AC_STEP_GROUP, RAW(SYS_setpgid, 0, *joined), 0);
    if (flags & (AC_NEW_SESSION | AC_NEW_GROUP) || joined)
        discard_pending_signals();
    if (flags & AC_TERMINAL)
        ac_check(block, AC_STEP_TERMINAL, RAW(SYS_ioctl, 0, TIOCSCTTY, 0), 0);
    return session;
}

/* A new session is scheduled as a group of its own, at nice 0. */
static void set_autogroup_nice(int nice, int tries)
{
    long fd = ac_open("/proc/self/autogroup", O_WRONLY);
    if (fd < 0)
        return;
    char text[8], *end = text;
    if (nice < 0)
        *end++ = '-';
    end = ac_format_number(end, nice < 0 ? -nice : nice);
    /* The kernel allows one unprivileged change every 100 ms, machine-wide. */
    while (RAW(SYS_write, fd, text, end - text) == -EAGAIN && --tries)
        ac_sleep_us(25000);
    RAW(SYS_close, fd);
}

static void add_nice(struct ac_block *block, int increment, int leads_session)
{
    long inverted = ac_check(block, AC_STEP_NICE, RAW(SYS_getpriority, PRIO_PROCESS, 0), 0);
    long nice = 20 - inverted + increment;
    nice = nice > 19 ? 19 : nice < -20 ? -20 : nice;
    ac_check(block, AC_STEP_NICE, RAW(SYS_setpriority, PRIO_PROCESS, 0, nice), 0);
    if (leads_session)
        set_autogroup_nice((int)nice, 10);
}

/* Nobody asked for this one, so it does not wait for the kernel's permission. */
static void stay_as_nice(void)
{
    long inverted = RAW(SYS_getpriority, PRIO_PROCESS, 0);
    if (inverted > 0 && inverted < 20)
        set_autogroup_nice((int)(20 - inverted), 1);
}

/* Carries the plan out, up to the change of ids. Every kind of child does this: one of the
 * host's own, the keeper's, and the fork server's. */
void ac_set_up(struct ac_block *block)
{
    const int32_t *umask = ac_record(block, AC_RECORD_UMASK);
    const int32_t *nice = ac_record(block, AC_RECORD_NICE);
    const char *directory = ac_record(block, AC_RECORD_DIRECTORY);
    ac_let_go_of_others(block);
    ask_for_death_signal(&block->plan);
    if (umask)
        RAW(SYS_umask, *umask);
    ac_place_descriptors(block);
    int leads_session = choose_group(block);
    if (directory)
        ac_check(block, AC_STEP_CHDIR, RAW(SYS_chdir, directory), 0);
    if (nice)
        add_nice(block, *nice, leads_session);
    else if (leads_session)
        stay_as_nice();
    if (ac_record(block, AC_RECORD_SANDBOX))
        ac_prepare_sandbox(block);
    AC_EACH(const struct ac_rlimit, limit, block, AC_RECORD_RLIMIT) {
        long result = RAW(SYS_prlimit64, 0, limit->resource, &limit->soft, 0);
        ac_check(block, AC_STEP_RLIMIT, result, (int)limit->resource);
    }
}

/* Never reached in shared memory: see choose_sharing. */
void ac_change_identity(struct ac_block *block, const struct ac_identity *ids)
{
    size_t group_count = (ac_body_size(ids) - sizeof *ids) / sizeof(uint32_t);
    if (ids->sets_groups)
        ac_check(block, AC_STEP_GROUPS, RAW(SET_GROUPS, group_count, ids + 1), 0);
    if (ids->gid >= 0)
        ac_check(block, AC_STEP_GID, RAW(SET_GID, ids->gid, ids->gid, ids->gid), 0);
    if (ids->uid >= 0)
        ac_check(block, AC_STEP_UID, RAW(SET_UID, ids->uid, ids->uid, ids->uid), 0);
    ask_for_death_signal(&block->plan); /* the change cleared it */
}

/* Chooses whether the descriptors that the set-up still needs survive the next exec: they must
 * reach the keeper program, and must not reach the child's own. */
static void pass_on_descriptors(struct ac_block *block, int to_keeper)
{
    const struct ac_move *moves = ac_moves(block);
    const int flag = to_keeper ? 0 : FD_CLOEXEC;
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].target < AC_HOLD && moves[i].source >= 0)
            RAW(SYS_fcntl, moves[i].source, F_SETFD, flag);
    if (block->plan.flags & AC_IDS_AFTER_EXEC)
        RAW(SYS_fcntl, block->plan.report_fd, F_SETFD, flag);
}

/* The rest of the plan, for a child that runs a program. */
_Noreturn void ac_finish(struct ac_block *block)
{
    const struct ac_identity *ids = ac_record(block, AC_RECORD_IDENTITY);
    pass_on_descriptors(block, 0);
    if (ids)
        ac_change_identity(block, ids);
    if (ac_record(block, AC_RECORD_SANDBOX))
        ac_enter_sandbox(block);
    reset_signals(block);
    ac_exec(block);
}

/* Execs the keeper, with the source of every move open. */
_Noreturn void ac_become_keeper(struct ac_block *block)
{
    const struct ac_move *moves = ac_moves(block);
    ac_let_go_of_others(block);
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].source >= 0)
            ac_check(block, AC_STEP_HAND_OVER, RAW(SYS_fcntl, moves[i].source, F_SETFD, 0), 0);
    ac_hand_over(block);
}

/* The parent-death signal would not reach what the program starts. The wait is bounded, since
 * an emulator's vfork shares no memory. */
static void await_tether(struct ac_block *block)
{
    const long longest_wait[2] = {0, 50000000};
    if (__atomic_load_n(&block->untied, __ATOMIC_ACQUIRE))
        RAW(SYS_futex, &block->untied, AC_FUTEX_WAIT, 1, longest_wait);
}

int ac_child_main(void *argument)
{
    struct ac_block *block = argument;
    const struct ac_plan *plan = &block->plan;
    if (plan->lane_cookie)
        ac_take_lane(block);
    if (plan->flags & AC_KEPT)
        ac_become_keeper(block);
    ac_set_up(block);
    await_tether(block);
    if (plan->flags & AC_IDS_AFTER_EXEC) {
        pass_on_descriptors(block, 1);
        ac_hand_over(block);
    }
    ac_finish(block);
}
