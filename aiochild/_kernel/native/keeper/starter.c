/* A shell session's starter, which forks a keeper for each plan that the host sends.
 * api/session.h says how it is asked. */
#include "keeper.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MOST_ATTACHED = 16 };

struct request {
    int fds[MOST_ATTACHED]; /* the plan's file, the channel, and the other sources */
    size_t count;
};

/* Tells the host that no keeper could be made. */
static void refuse(const struct request *request, long error)
{
    static struct ac_message message;
    message.report.step = AC_STEP_FORK;
    message.report.error = (int32_t)-error;
    message.kind = AC_FAILED;
    ac_send_rights(request->fds[1], &message, sizeof message, 0, 0);
    message.kind = AC_EMPTY;
    ac_send_rights(request->fds[1], &message, sizeof message, 0, 0);
}

static struct ac_block *read_plan(int file)
{
    long size = RAW(SYS_lseek, file, 0, SEEK_END);
    struct ac_block *block = size > 0 ? ac_map(sizeof *block + ac_room((size_t)size)) : 0;
    RAW(SYS_lseek, file, 0, SEEK_SET);
    return block && RAW(SYS_read, file, &block->plan, size) == size ? block : 0;
}

/* Gives the plan's moves the numbers that their sources have in this process. */
static long take_sources(struct ac_block *block, const struct request *request)
{
    struct ac_move *moves = ac_moves(block);
    size_t used = 1;
    for (int i = 0; i < ac_move_count(block); i++) {
        if (moves[i].source < 0)
            continue;
        if (used == request->count)
            return -EMFILE;
        moves[i].source = request->fds[used++];
        if (moves[i].target == AC_FD_SAVER || moves[i].target == AC_FD_STATE) {
            int number = moves[i].target == AC_FD_SAVER ? AC_SAVER_NUMBER : AC_STATE_NUMBER;
            moves[i].source = (int)RAW(SYS_dup3, moves[i].source, number, O_CLOEXEC);
            if (moves[i].source < 0)
                return moves[i].source;
            ac_keeper_watch(number, 0);
        }
    }
    return 0;
}

static _Noreturn void become_keeper(const struct request *request, int starter)
{
    RAW(SYS_close, AC_STARTER_SOCKET); /* The host knows of the starter's death by its end. */
    struct ac_block *block = read_plan(request->fds[0]);
    long result = block ? take_sources(block, request) : -ENOMEM;
    if (result < 0) {
        refuse(request, result);
        ac_exit_now(1);
    }
    block->plan.parent = starter;
    ac_keeper_main(block);
}

/* Returns whether more requests may come. */
static int serve(void)
{
    struct request request;
    char byte;
    request.count = MOST_ATTACHED;
    long size = ac_receive_rights(AC_STARTER_SOCKET, &byte, 1, request.fds, &request.count);
    if (request.count >= 2) {
        int starter = (int)RAW(SYS_getpid);
#if AC_TRAMPOLINE
        long pid = RAW(SYS_clone, SIGCHLD);
#else
        long pid = fork();
        pid = pid < 0 ? -errno : pid;
#endif
        if (pid == 0)
            become_keeper(&request, starter);
        if (pid < 0)
            refuse(&request, pid);
    }
    ac_close_all(request.fds, (int)request.count);
    return size > 0 || size == -EAGAIN;
}

/* Our own child's number is pinned until we reap it. */
static void wake(int child, void *unused)
{
    (void)unused;
    RAW(SYS_kill, child, SIGCONT);
}

/* The host sends us SIGCONT with each request to a line's keeper, in case a line has stopped it. */
static void take_signal(int fd)
{
    uint32_t pending[32]; /* a struct signalfd_siginfo, which begins with the number */
    if (RAW(SYS_read, fd, pending, sizeof pending) > 0 && pending[0] == SIGCONT)
        ac_each_child((int)RAW(SYS_getpid), 1, wake, 0);
}

/* Returns whether any child is left. */
static int reap(void)
{
    long pid;
    while ((pid = RAW(SYS_wait4, -1, 0, WNOHANG | __WALL, 0)) > 0) {
    }
    return pid == 0;
}

/* A line's keeper kills its tree when the starter ends. So the starter blocks every signal, and
 * stays until the host has closed the socket and the last line has had its time to stop. */
int ac_starter_main(void)
{
    const uint64_t wanted = (uint64_t)1 << (SIGCHLD - 1) | (uint64_t)1 << (SIGCONT - 1);
    ac_set_signal_mask(~(uint64_t)0, 0);
    RAW(SYS_prctl, PR_SET_NAME, "aiochild-keeper");
    RAW(SYS_close, AC_STARTER_PROGRAM);
    long signals = RAW(SYS_signalfd4, -1, &wanted, sizeof wanted, O_CLOEXEC | O_NONBLOCK);
    struct pollfd polled[2] = {{AC_STARTER_SOCKET, POLLIN, 0}, {(int)signals, POLLIN, 0}};
    while (reap() || polled[0].fd >= 0) {
        long ready = signals < 0 ? signals : RAW(SYS_ppoll, polled, 2, 0, 0, 0);
        if (ready < 0 && ready != -EINTR)
            return 1;
        if (ready > 0 && polled[1].revents)
            take_signal(polled[1].fd);
        if (ready > 0 && polled[0].revents && !serve())
            polled[0].fd = -1;
    }
    return 0;
}
