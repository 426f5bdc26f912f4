/* What this kernel and sandbox really do. A probe's children have no exit signal, so that
 * the host's SIGCHLD handler and its waitpid(-1) do not see them. */
#include "native.h"

#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { WAITED_FOR = AC_TRAMPOLINE ? CLONE_VM | CLONE_VFORK : 0 };

/* A call that exists rejects a bad argument differently from one that is missing
 * or filtered. A shortage says nothing about the kernel, so it is an error. */
int ac_probe_calls(void)
{
    int found = RAW(AC_SYS_CLOSE_RANGE, ~0U, ~0U, 0) == 0 ? AC_HAS_CLOSE_RANGE : 0;
    int self = ac_pidfd_open(getpid());
    if (self == -EMFILE || self == -ENFILE || self == -ENOMEM || self == -EAGAIN)
        return self;
    if (self < 0)
        return found;
    siginfo_t info;
    long waited = RAW(SYS_waitid, AC_P_PIDFD, self, &info, WEXITED | WNOHANG, 0);
    close(self);
    if (waited != -ECHILD || ac_pidfd_signal(-1, 0, 0) != -EBADF)
        return found;
    if (AC_TRAMPOLINE && RAW(AC_SYS_CLONE3, 0, 0) == -EINVAL)
        found |= AC_HAS_CLONE3;
    return found | AC_HAS_PIDFD;
}

/* The wait status, or -errno. */
static int reap(long pid)
{
    int status = 0;
    long result = pid;
    while (pid > 0 && (result = RAW(SYS_wait4, pid, &status, __WALL, 0)) == -EINTR) {
    }
    return result < 0 ? (int)result : status;
}

static int try_process_flags(void *unused)
{
    (void)unused;
    return (RAW(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) == 0 ? AC_HAS_DEATH_SIGNAL : 0) |
           (RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1) == 0 ? AC_HAS_SUBREAPER : 0);
}

int ac_probe_child(int with_pidfd)
{
    struct ac_block *block = ac_block_new(0);
    if (!block)
        return -ENOMEM;
    int32_t pidfd = -1;
    long flags = WAITED_FOR | (with_pidfd ? AC_CLONE_PIDFD : 0);
    long pid = ac_clone(block, try_process_flags, AC_CLONE, flags, &pidfd);
    int result = reap(pid);
    ac_block_free(block);
    if (result >= 0)
        result = with_pidfd && pidfd < 0 ? -ENOSYS : WEXITSTATUS(result);
    if (result >= 0 && pidfd >= 0 && ac_exit_info(pidfd) >= 0)
        result |= AC_HAS_EXIT_INFO;
    if (pid > 0 && pidfd >= 0)
        close(pidfd);
    return result;
}

static int lead_a_group(void *unused)
{
    (void)unused;
    return RAW(SYS_setpgid, 0, 0) < 0;
}

static long prober; /* the host's pid */

static int await_dismissal(void *unused)
{
    (void)unused;
    /* It has the host's descriptors, so if it outlived a killed host no tether would fire. */
    RAW(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    if (RAW(SYS_getppid, 0) != prober)
        return 0;
    uint64_t dismissal = (uint64_t)1 << (SIGUSR1 - 1);
    long longest_wait[2] = {30, 0};
    while (RAW(SYS_rt_sigtimedwait, &dismissal, 0, longest_wait, sizeof dismissal) == -EINTR) {
    }
    return 0;
}

/* Whether a pidfd and a tether still reach a group whose leader is reaped. The emulators
 * that lack pidfds cannot run a child beside us in our memory either. */
int ac_probe_group(int with_pidfd)
{
    struct ac_block *block = ac_block_new(0);
    if (!block)
        return -ENOMEM;
    int32_t pidfd = -1;
    int tether[2] = {-1, -1}, found = 0;
    prober = getpid();
    long flags = WAITED_FOR | (with_pidfd ? AC_CLONE_PIDFD : 0);
    long leader = ac_clone(block, lead_a_group, AC_CLONE, flags, &pidfd), member = leader;
    if (leader > 0) {
        RAW(SYS_setpgid, leader, leader); /* it may not have run yet */
        flags = with_pidfd && AC_TRAMPOLINE ? CLONE_VM | CLONE_FILES : 0;
        member = ac_clone(block, await_dismissal, AC_CLONE, flags, NULL);
    }
    int joined = member > 0 && RAW(SYS_setpgid, member, leader) == 0;
    if (joined)
        ac_tether_tie((int)-leader, tether);
    reap(leader);
    if (joined && pidfd >= 0 && ac_pidfd_signal(pidfd, 0, 1) == 0)
        found |= AC_HAS_GROUP_SIGNAL;
    if (leader > 0 && pidfd >= 0)
        close(pidfd);
    ac_close_all(tether, 2);
    if (member > 0)
        RAW(SYS_kill, member, SIGUSR1);
    int status = reap(member);
    ac_block_free(block);
    return status < 0 ? status : found | (status == SIGKILL ? AC_HAS_TETHER : 0);
}

static int exec_idle_keeper(void *argument)
{
    const char *argv[] = {"aiochild-keeper", "idle", 0}, *envp[] = {0};
    return (int)RAW(SYS_execve, (struct ac_block *)argument + 1, argv, envp);
}

/* Whether the kernel clears a block's `sharing` at the exec, and not only at the exit. */
int ac_probe_exec(const char *keeper)
{
    if (!AC_TRAMPOLINE)
        return 0;
    struct ac_block *block = ac_block_new(strlen(keeper) + 1);
    if (!block)
        return -ENOMEM;
    strcpy((char *)(block + 1), keeper);
    block->sharing = 1;
    long pid = ac_clone(block, exec_idle_keeper, AC_CLONE, WAITED_FOR | CLONE_CHILD_CLEARTID, NULL);
    int cleared = !__atomic_exchange_n(&block->sharing, 0, __ATOMIC_ACQ_REL);
    if (pid > 0)
        RAW(SYS_kill, pid, SIGKILL);
    reap(pid);
    ac_block_free(block);
    return pid < 0 ? (int)pid : cleared;
}

static int exec_keeper_to_try_namespaces(void *argument)
{
    const struct ac_block *block = argument;
    const char *argv[] = {"aiochild-keeper", "namespaces", 0}, *envp[] = {0};
    RAW(SYS_dup3, block->plan.report_fd, 1, 0);
    return (int)RAW(SYS_execve, block + 1, argv, envp);
}

/* The keeper program makes the trial, since a security module's answer depends on the program.
 * It answers on a pipe, because the host may reap it or ignore SIGCHLD. */
int ac_probe_namespaces(const char *keeper)
{
    int ends[2], result = ac_open_pipe(ends, 0);
    if (result < 0)
        return result;
    struct ac_block *block = ac_block_new(strlen(keeper) + 1);
    long pid = -ENOMEM;
    if (block) {
        strcpy((char *)(block + 1), keeper);
        block->plan.report_fd = ends[1];
        pid = ac_clone(block, exec_keeper_to_try_namespaces, AC_CLONE, WAITED_FOR, NULL);
        reap(pid);
        ac_block_free(block);
    }
    int32_t found = AC_PROBE_UNSHARE * AC_PROBE_STAGE + EPERM; /* if a filter killed it */
    RAW(SYS_fcntl, ends[0], F_SETFL, O_NONBLOCK);
    RAW(SYS_read, ends[0], &found, sizeof found);
    ac_close_all(ends, 2);
    return pid < 0 ? (int)pid : found;
}

static int try_listener(void *unused)
{
    (void)unused;
    const uint32_t allow_all[2] = {0x06, 0x7FFF0000}; /* one instruction */
    const struct {
        uint16_t count;
        const void *instructions;
    } program = {1, allow_all};
    long result = RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
    if (result == 0)
        result = ac_install_with_listener(&program);
    return result < 0 ? (int)-result : 0;
}

/* A process can have one listener among all its filters, and only a trial shows if it has one. */
int ac_probe_listener(void)
{
    struct ac_block *block = ac_block_new(0);
    if (!block)
        return -ENOMEM;
    int status = reap(ac_clone(block, try_listener, AC_CLONE, WAITED_FOR, NULL));
    ac_block_free(block);
    return status < 0 ? status : WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
}
