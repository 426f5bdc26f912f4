/* The parent's side of a spawn: the pipes, the lane, the clone and the tether. */
#include "native.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* ---- Pipes ---- */

/* `for_anyone` is as for ac_pipe. */
int ac_open_pipe(int *ends, int for_anyone)
{
    return (int)ac_pipe(ends, for_anyone);
}

static int open_pipe(struct ac_block *block, int index)
{
    int ends[2], child_reads = index == 0;
    const struct ac_identity *ids = ac_record(block, AC_RECORD_IDENTITY);
    int result = ac_open_pipe(ends, ids && ids->uid >= 0);
    if (result < 0)
        return result;
    block->our_ends[index] = ends[child_reads];
    block->childs_ends[index] = ends[!child_reads];
    return (int)RAW(SYS_fcntl, ends[child_reads], F_SETFL, O_NONBLOCK);
}

/* Makes each pipe that the plan asks for, and turns the request into an ordinary move. */
int ac_open_pipes(struct ac_block *block)
{
    for (int i = 0; i < ac_move_count(block); i++) {
        struct ac_move *move = &ac_moves(block)[i];
        if (move->source != AC_FROM_PIPE)
            continue;
        long result = open_pipe(block, move->target);
        move->source = block->childs_ends[move->target];
        if (result >= 0 && move->detail > 0)
            result = RAW(SYS_fcntl, move->source, F_SETPIPE_SZ, move->detail);
        if (result < 0)
            return (int)result;
    }
    return 0;
}

/* Closes the child's ends, and ours too if there is no child. */
void ac_close_pipes(struct ac_block *block, int ours_too)
{
    ac_close_all(block->childs_ends, AC_PIPES);
    if (ours_too)
        ac_close_all(block->our_ends, AC_PIPES);
}

/* ---- Lanes ---- */

/* Queues the plan's descriptors on a lane, if the lane is still ours and this
 * child can use one. Otherwise nothing is queued. */
static int send_on_lane(struct ac_block *block, const struct ac_lane *lane)
{
    struct ac_plan *plan = &block->plan;
    if (ac_lane_cookie(lane->near) != lane->near_cookie ||
        ac_lane_cookie(lane->far) != lane->far_cookie)
        return AC_LANE_STALE;
    if (!(plan->flags & AC_CLOSE_OTHERS) || !block->sharing ||
        ac_move_count(block) >= AC_LANE_CAPACITY || RAW(AC_SYS_CLOSE_RANGE, ~0U, ~0U, 0) < 0)
        return AC_LANE_UNUSED;
    int fds[AC_LANE_CAPACITY];
    size_t count = 0;
    if (plan->report_fd >= 0)
        fds[count++] = plan->report_fd;
    for (int i = 0; i < ac_move_count(block); i++)
        if (ac_moves(block)[i].source >= 0)
            fds[count++] = ac_moves(block)[i].source;
    if (ac_send_rights(lane->near, "", 1, fds, count) < 0)
        return AC_LANE_UNUSED;
    plan->lane_fd = lane->far;
    plan->lane_floor = lane->far + 1;
    plan->lane_cookie = lane->far_cookie;
    return AC_LANE_LOADED;
}

void ac_lane_drain(const struct ac_lane *lane)
{
    char byte;
    size_t no_room = 0; /* the kernel closes the descriptors that do not fit */
    if (ac_lane_cookie(lane->far) == lane->far_cookie)
        ac_receive_rights(lane->far, &byte, 1, NULL, &no_room);
}

/* ---- The clone ---- */

/* A less privileged process must never see this memory. Besides, a change of ids in shared
 * memory would make the parent non-dumpable. So it is left to the keeper program, unless
 * the exec of that would cost the privilege that it takes. */
static int choose_sharing(struct ac_block *block)
{
    struct ac_plan *plan = &block->plan;
    const char *keeper = ac_record(block, AC_RECORD_KEEPER);
    uid_t user = geteuid();
    if (!AC_TRAMPOLINE || getuid() != user || getgid() != getegid())
        return 0;
    if (!ac_record(block, AC_RECORD_IDENTITY) || plan->flags & AC_KEPT)
        return 1;
    if (user != 0 || RAW(SYS_prctl, PR_GET_SECUREBITS) != 0 || !keeper || access(keeper, X_OK) < 0)
        return 0;
    plan->flags |= AC_IDS_AFTER_EXEC;
    return 1;
}

/* A socket or lock that the host closes next must really be free, so give the child
 * time to close its copies. Nothing that it does before that can block. */
void ac_await_closing(struct ac_block *block)
{
    const long longest_wait[2] = {0, 20000000};
    /* A child that was put on our CPU then gets as far as its exec, which moves it. */
    if (__atomic_load_n(&block->holding, __ATOMIC_RELAXED))
        sched_yield();
    while (__atomic_load_n(&block->holding, __ATOMIC_ACQUIRE) &&
           RAW(SYS_futex, &block->holding, AC_FUTEX_WAIT, 1, longest_wait) == -EINTR) {
    }
}

/* Without pidfds, a thread clones the child and stays until it exits. So the
 * vfork suspends nobody else, and the parent-death signal has a thread to follow. */
struct ac_waiter {
    pthread_t thread;
    struct ac_block *block;
    long flags;
    int event_fd;
    int32_t pid, finished;
};

static void *launch_and_wait(void *argument)
{
    struct ac_waiter *waiter = argument;
    long pid = ac_clone(waiter->block, ac_child_main, AC_VFORK, waiter->flags, &waiter->pid);
    if (pid < 0) {
        waiter->block->holding = 0;
        RAW(SYS_futex, &waiter->block->holding, AC_FUTEX_WAKE, 1);
    }
    __atomic_store_n(&waiter->pid, (int32_t)pid, __ATOMIC_RELEASE);
    while (pid > 0) {
        /* WNOWAIT: the loop reaps, so that its signals cannot race the reap. */
        siginfo_t info;
        long result = RAW(SYS_waitid, P_PID, pid, &info, WEXITED | WNOWAIT, 0);
        if (result == 0 && info.si_code == CLD_TRAPPED)
            ac_sleep_us(10000);
        else if (result != -EINTR)
            break;
    }
    uint64_t one = 1;
    __atomic_store_n(&waiter->finished, 1, __ATOMIC_RELEASE);
    RAW(SYS_write, waiter->event_fd, &one, sizeof one);
    return NULL;
}

static int start_thread(struct ac_waiter *waiter)
{
    sigset_t all, previous;
    pthread_attr_t small;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 * 1024);
    int error = pthread_create(&waiter->thread, &small, launch_and_wait, waiter);
    if (error == EINVAL) /* the host's thread-local storage needs more */
        error = pthread_create(&waiter->thread, NULL, launch_and_wait, waiter);
    pthread_attr_destroy(&small);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return -error;
}

/* `exit_fd` becomes readable at the child's exit, and must stay open until the join. */
static int clone_in_thread(struct ac_block *block, long flags)
{
    if ((block->exit_fd = (int32_t)RAW(SYS_eventfd2, 0, EFD_CLOEXEC)) < 0)
        return block->exit_fd;
    struct ac_waiter *waiter = calloc(1, sizeof *waiter);
    int pid = -ENOMEM;
    if (waiter) {
        waiter->block = block;
        waiter->event_fd = block->exit_fd;
        waiter->flags = flags | CLONE_PARENT_SETTID | (block->sharing ? CLONE_VFORK : 0);
        pid = start_thread(waiter);
    }
    if (pid == 0) {
        ac_await_closing(block);
        /* Wait for the clone, not the exec: the kernel stores the pid in between. */
        while (!(pid = __atomic_load_n(&waiter->pid, __ATOMIC_ACQUIRE)))
            ac_sleep_us(10);
        if (pid > 0) {
            block->waiter = waiter;
            return pid;
        }
        pthread_join(waiter->thread, NULL);
    }
    ac_close_all(&block->exit_fd, 1);
    free(waiter);
    return pid;
}

int ac_waiter_finished(struct ac_waiter *waiter)
{
    return __atomic_load_n(&waiter->finished, __ATOMIC_ACQUIRE);
}

void ac_waiter_join(struct ac_waiter *waiter)
{
    pthread_join(waiter->thread, NULL);
    free(waiter);
}

static int clone_child(struct ac_block *block, int backend, const struct ac_lane *lane)
{
    long flags = block->sharing ? SIGCHLD | CLONE_VM | CLONE_CHILD_CLEARTID : SIGCHLD;
    if (backend == AC_VFORK)
        return clone_in_thread(block, flags);
    if (lane && (block->lane_state = send_on_lane(block, lane)) == AC_LANE_LOADED)
        flags |= CLONE_FILES;
    long pid = ac_clone(block, ac_child_main, backend, flags | AC_CLONE_PIDFD, &block->pidfd);
    block->refused = pid == -ENOSYS || pid == -EPERM || pid == -EINVAL || pid == -EACCES;
    block->exit_fd = block->pidfd;
    return (int)pid;
}

/* Returns before the exec: without CLONE_VFORK the child runs beside the caller. The block
 * then lists the descriptors that are the caller's. After a failure there are none.
 * Unless it has a lane, the child starts with copies of them all: see ac_await_closing. */
int ac_launch(struct ac_block *block, int backend, const struct ac_lane *lane)
{
    struct ac_plan *plan = &block->plan;
    plan->parent = getpid();
    block->holding = block->sharing = choose_sharing(block);
    const uint32_t flags = plan->flags; /* the child is about to own the plan */
    const int wants_tether = flags & AC_TETHER && !(flags & AC_KEPT);
    block->untied = wants_tether && block->sharing;

    /* A child that stays in our memory until its exec can report through the block. */
    int result = ac_open_pipes(block);
    int needs_report = backend == AC_VFORK || !block->sharing || flags & AC_IDS_AFTER_EXEC;
    if (result >= 0 && (needs_report || flags & AC_CONFIRM)) {
        result = open_pipe(block, AC_REPORT_PIPE);
        plan->report_fd = block->childs_ends[AC_REPORT_PIPE];
    }
    if (result >= 0)
        result = clone_child(block, backend, lane);
    ac_close_pipes(block, result < 0);
    if (result < 0) {
        block->sharing = 0;
        return result;
    }
    if (wants_tether) {
        ac_tether_tie(ac_tether_target(plan, result), block->tether);
        __atomic_store_n(&block->untied, 0, __ATOMIC_RELEASE);
        RAW(SYS_futex, &block->untied, AC_FUTEX_WAKE, 1);
    }
    return block->pid = result;
}
