/* The parent's side of a spawn: the block, and the three ways to clone. */
#include "native.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static size_t below_header(void)
{
    return (size_t)sysconf(_SC_PAGESIZE) + AC_STACK_SIZE;
}

struct ac_block *ac_block_new(size_t capacity)
{
    size_t below = below_header(), size = below + sizeof(struct ac_block) + capacity;
    char *base = ac_map(size);
    if (!base)
        return NULL;
    if (mprotect(base, below - AC_STACK_SIZE, PROT_NONE) < 0) {
        munmap(base, size);
        return NULL;
    }
    struct ac_block *block = (struct ac_block *)(base + below);
    block->capacity = capacity;
    return block;
}

static int in_use(struct ac_block *block)
{
    return __atomic_load_n(&block->sharing, __ATOMIC_ACQUIRE);
}

/* Clears the header and copies the plan's data in. */
int ac_block_load(struct ac_block *block, const char *data, size_t size, size_t strings)
{
    size_t capacity = block->capacity;
    if (in_use(block))
        return -EBUSY;
    if (ac_room(size, strings) > capacity)
        return -ENOBUFS;
    memset(block, 0, sizeof *block);
    memcpy(block + 1, data, size);
    block->capacity = capacity;
    block->plan.data_size = size;
    block->pidfd = block->plan.report_fd = -1;
    return 0;
}

int ac_block_free(struct ac_block *block)
{
    if (in_use(block))
        return -EBUSY;
    size_t below = below_header();
    return munmap((char *)block - below, below + sizeof *block + block->capacity) < 0 ? -errno : 0;
}

/* A less privileged process must never see this memory. Besides, a change of
 * ids in shared memory would make the parent non-dumpable. */
int ac_can_share_memory(uint32_t flags)
{
    return AC_TRAMPOLINE && !(flags & (AC_SET_GROUPS | AC_SET_GID | AC_SET_UID)) &&
           getuid() == geteuid() && getgid() == getegid();
}

/* Runs `run(block)` in a new process, on the block's stack. `parent_word` gets
 * what CLONE_PIDFD or CLONE_PARENT_SETTID give. */
static long clone_onto(struct ac_block *block, int (*run)(void *), int backend, long flags,
                       int32_t *parent_word)
{
    uint64_t mask;
    long pid = ac_set_signal_mask(~(uint64_t)0, &mask);
    if (pid < 0)
        return pid;
#if AC_TRAMPOLINE
    if (backend == AC_CLONE3) {
        struct {
            uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls;
        } arguments = {
            .flags = (uint64_t)(flags & ~CSIGNAL),
            .pidfd = (uintptr_t)parent_word,
            .child_tid = (uintptr_t)&block->sharing,
            .exit_signal = (uint64_t)(flags & CSIGNAL),
            .stack = (uintptr_t)block - AC_STACK_SIZE,
            .stack_size = AC_STACK_SIZE,
        };
        pid = ac_trampoline(AC_SYS_CLONE3, (long)&arguments, sizeof arguments, 0, 0, run, block);
    } else {
        pid = ac_trampoline(SYS_clone, flags, (long)block, (long)parent_word,
                            (long)&block->sharing, run, block);
    }
#else
    (void)backend;
    pid = clone(run, block, (int)flags, block, parent_word);
    pid = pid < 0 ? -errno : pid;
#endif
    ac_set_signal_mask(mask, NULL);
    return pid;
}

/* Fills in what the calling thread knows, and returns the clone flags. */
static long prepare(struct ac_block *block)
{
    block->plan.parent = getpid();
    if (block->plan.flags & AC_INHERIT_MASK)
        RAW(SYS_rt_sigprocmask, SIG_BLOCK, 0, &block->plan.signal_mask, 8);
    block->sharing = ac_can_share_memory(block->plan.flags);
    block->holding = block->sharing;
    return block->sharing ? SIGCHLD | CLONE_VM | CLONE_CHILD_CLEARTID : SIGCHLD;
}

/* A socket or lock that the host closes next must really be free, so give the child
 * time to close its copies. Nothing that it does before that can block. */
void ac_await_closing(struct ac_block *block)
{
    const long patience[2] = {0, 20000000};
    /* A child that was put on our CPU then gets as far as its exec, which moves it. */
    if (__atomic_load_n(&block->holding, __ATOMIC_RELAXED))
        sched_yield();
    while (__atomic_load_n(&block->holding, __ATOMIC_ACQUIRE) &&
           RAW(SYS_futex, &block->holding, AC_FUTEX_WAIT, 1, patience) == -EINTR) {
    }
}

/* Returns before the exec: without CLONE_VFORK the child runs beside the caller. */
int ac_launch(struct ac_block *block, int backend)
{
    long flags = prepare(block) | AC_CLONE_PIDFD | (block->plan.lane_cookie ? CLONE_FILES : 0);
    long pid = clone_onto(block, ac_child_main, backend, flags, &block->pidfd);
    if (pid < 0) {
        block->sharing = 0;
        return (int)pid;
    }
    if (!block->plan.lane_cookie) /* on our own table it has no copies yet */
        ac_await_closing(block);
    return block->pid = (int32_t)pid;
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
    long pid = clone_onto(waiter->block, ac_child_main, AC_VFORK, waiter->flags, &waiter->pid);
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

/* `event_fd` becomes readable at the child's exit, and must stay open until the join. */
int ac_launch_in_thread(struct ac_block *block, int event_fd, struct ac_waiter **result)
{
    struct ac_waiter *waiter = calloc(1, sizeof *waiter);
    if (!waiter)
        return -ENOMEM;
    waiter->block = block;
    waiter->event_fd = event_fd;
    waiter->flags = prepare(block) | CLONE_PARENT_SETTID;
    if (block->sharing)
        waiter->flags |= CLONE_VFORK;
    int pid = start_thread(waiter);
    if (pid == 0) {
        ac_await_closing(block);
        /* Wait for the clone, not the exec: the kernel stores the pid in between. */
        while (!(pid = __atomic_load_n(&waiter->pid, __ATOMIC_ACQUIRE)))
            ac_sleep_us(10);
        if (pid > 0) {
            *result = waiter;
            return block->pid = pid;
        }
        pthread_join(waiter->thread, NULL);
    }
    block->sharing = 0;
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

/* Queues the plan's descriptors on a lane, if the lane is still ours and this
 * child can use one. Otherwise nothing is queued. */
int ac_lane_send(struct ac_block *block, int fd, uint64_t cookie)
{
    const struct ac_plan *plan = &block->plan;
    if (ac_lane_cookie(fd) != cookie || ac_lane_cookie(plan->lane_fd) != plan->lane_cookie)
        return -ESTALE;
    if (!(plan->flags & AC_CLOSE_OTHERS) || !ac_can_share_memory(plan->flags) ||
        plan->move_count >= AC_LANE_CAPACITY || RAW(AC_SYS_CLOSE_RANGE, ~0U, ~0U, 0) < 0)
        return -ENOTSUP;
    int fds[AC_LANE_CAPACITY];
    size_t count = 0;
    if (plan->report_fd >= 0)
        fds[count++] = plan->report_fd;
    for (uint32_t i = 0; i < plan->move_count; i++) {
        const struct ac_move *move = &ac_moves(block)[i];
        if (move->target == AC_HOLD) /* a path names it by its present number */
            return -ENOTSUP;
        if (move->source >= 0)
            fds[count++] = move->source;
    }
    return (int)ac_send_rights(fd, "", 1, fds, count);
}

void ac_lane_drain(int fd, uint64_t cookie)
{
    char byte;
    size_t no_room = 0; /* the kernel closes the descriptors that do not fit */
    if (ac_lane_cookie(fd) == cookie)
        ac_receive_rights(fd, &byte, 1, NULL, &no_room);
}

static int try_process_flags(void *unused)
{
    (void)unused;
    return (RAW(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) == 0 ? AC_HAS_TETHER : 0) |
           (RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1) == 0 ? AC_HAS_SUBREAPER : 0);
}

/* What only a real child can show. It has no exit signal, so the host's SIGCHLD
 * handler and its waitpid(-1) never see it. */
int ac_probe_child(int with_pidfd)
{
    struct ac_block *block = ac_block_new(0);
    if (!block)
        return -ENOMEM;
    int32_t pidfd = -1;
    long flags = (AC_TRAMPOLINE ? CLONE_VM | CLONE_VFORK : 0) | (with_pidfd ? AC_CLONE_PIDFD : 0);
    long pid = clone_onto(block, try_process_flags, AC_CLONE, flags, &pidfd), result = pid;
    int status = 0;
    while (pid > 0 && (result = RAW(SYS_wait4, pid, &status, __WALL, 0)) == -EINTR) {
    }
    ac_block_free(block);
    if (result > 0)
        result = with_pidfd && pidfd < 0 ? -ENOSYS : WEXITSTATUS(status);
    if (result >= 0 && pidfd >= 0 && ac_exit_info(pidfd) >= 0)
        result |= AC_HAS_EXIT_INFO;
    if (pid > 0 && pidfd >= 0)
        close(pidfd);
    return (int)result;
}
