/* The guard: the keeper's parent, and a subreaper too.
 *
 * If the keeper is killed, its tree passes to the guard, which kills it. If the guard is killed,
 * the keeper sees that and does the same. So no single SIGKILL sets a tree free. The survivor
 * clears up and says nothing: the host learns of the loss when the channel ends. */
#include "keeper.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { KEEPER_STACK_SIZE = 8 << 20 };

static void (*keep)(struct ac_block *);
static int guard, lifeline[2]; /* a pipe that ends with the guard */

static void lose_guard(int fd)
{
    ac_keeper_unwatch(fd);
    ac_keeper.is_lost = ac_keeper.is_killing = 1;
}

static int become_keeper(void *block)
{
    RAW(SYS_close, lifeline[1]);
    ac_keeper_watch(lifeline[0], lose_guard);
    keep(block);
    return 0;
}

/* The two share their memory, which is quicker, and shows the guard what there is to clear up.
 * The guard writes to none of it while the keeper lives. */
static long make_keeper(struct ac_block *block)
{
#if AC_TRAMPOLINE
    char *stack = ac_map(KEEPER_STACK_SIZE);
    if (!stack)
        return -ENOMEM;
    long top = (long)(stack + KEEPER_STACK_SIZE);
    return ac_trampoline(SYS_clone, SIGCHLD | CLONE_VM, top, 0, 0, become_keeper, block);
#else
    long pid = fork();
    if (pid == 0)
        ac_exit_now(become_keeper(block));
    return pid < 0 ? -errno : pid;
#endif
}

/* Returns the keeper's wait status. The host sends SIGCONT with each request, in case a
 * descendant has stopped one of us. */
static int await_keeper(long keeper)
{
    const uint64_t wanted = (uint64_t)1 << (SIGCHLD - 1) | (uint64_t)1 << (SIGCONT - 1);
    int status = 0;
    while (RAW(SYS_wait4, keeper, &status, WNOHANG | __WALL, 0) == 0)
        if (RAW(SYS_rt_sigtimedwait, &wanted, 0, 0, sizeof wanted) == SIGCONT)
            RAW(SYS_kill, keeper, SIGCONT);
    return status;
}

static void kill_tree(void)
{
    for (long pause_us = 0;; pause_us = pause_us < 500000 ? 2 * pause_us + 1000 : pause_us) {
        ac_cgroup_kill();
        ac_signal_descendants(SIGKILL, 0);
        ac_sleep_us(pause_us);
        long pid;
        while ((pid = RAW(SYS_wait4, -1, 0, WNOHANG | __WALL, 0)) > 0)
            pause_us = 0;
        if (pid < 0)
            return;
    }
}

/* Runs `keeper_main` in a child, and guards it. */
_Noreturn void ac_guard(struct ac_block *block, void (*keeper_main)(struct ac_block *))
{
    const struct ac_move channel = {ac_keeper.channel, 0, 0};
    keep = keeper_main;
    guard = (int)RAW(SYS_getpid);
    ac_keeper_need(AC_STEP_SUBREAPER, RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1), 0);
    ac_keeper_need(AC_STEP_KEEPER, RAW(SYS_pipe2, lifeline, O_CLOEXEC), 0);
    long keeper = ac_keeper_need(AC_STEP_FORK, make_keeper(block), 0);
    RAW(SYS_setpgid, 0, 0); /* so that a SIGKILL to the host's group spares us */
    ac_close_others(0, &channel, 1, lifeline[1]);
    if (WIFSIGNALED(await_keeper(keeper))) {
        kill_tree();
        ac_keeper_end_duties();
    }
    ac_exit_now(0);
}

/* For a keeper that outlives the call: the host waits for the guard, and not for the keeper. */
void ac_dismiss_guard(void)
{
    if (guard && !ac_keeper.is_lost) {
        ac_keeper_unwatch(lifeline[0]);
        if (RAW(SYS_getppid) == guard)
            RAW(SYS_kill, guard, SIGKILL);
    }
}
