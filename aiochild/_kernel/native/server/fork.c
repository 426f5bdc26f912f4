/* Makes a fork of the fork server into what the caller asked for, with ac_set_up.
 *
 * No function here returns if it fails: the child tells the caller why, and exits. */
#include "server.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { CHANNEL, DATA, REST }; /* among the descriptors of a call */

static struct ac_call call;
static struct ac_block *block;
static int adoption[2] = {-1, -1}; /* the socket between a keeper and the child that it adopts */

static void read_exactly(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        long count = RAW(SYS_read, ac_server.received[DATA], (char *)buffer + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count != -EINTR)
            ac_exit_now(127);
    }
}

static void tell_failure(struct ac_block *failed)
{
    ac_tell_failure(failed->plan.report_fd, getpid(), &failed->report);
}

static void die_with(int parent)
{
    RAW(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
    if (RAW(SYS_getppid) != parent)
        ac_exit_now(127);
}

/* Enters the caller's directory, and gives each move a source that is open here. */
static void find_sources(int has_directory)
{
    struct ac_move *moves = ac_moves(block);
    int count = ac_move_count(block), wanted = REST + has_directory;
    for (int i = 0; i < count; i++)
        wanted += moves[i].source >= 0;
    if (wanted != ac_server.received_count)
        ac_fail(block, AC_STEP_LANE, -EBADF, 0);

    const int *next = ac_server.received + REST;
    if (has_directory) { /* first, since a stream's path is relative to it */
        ac_check(block, AC_STEP_LANE, RAW(SYS_fchdir, *next), 0);
        RAW(SYS_close, *next++);
    }
    for (int i = 0; i < count; i++)
        if (moves[i].source >= 0)
            moves[i].source = *next++;
}

/* Reads the header and the plan. Returns the data socket, which holds the rest. */
int ac_fork_receive(void)
{
    die_with(ac_server.pid);
    ac_server_leave();
    struct ac_plan plan;
    read_exactly(&call, sizeof call);
    read_exactly(&plan, sizeof plan);
    if (!(block = malloc(sizeof *block + ac_room(plan.size))))
        ac_exit_now(127);
    *block = (struct ac_block){.on_failure = tell_failure, .plan = plan};
    block->plan.flags &= ~(uint32_t)AC_CLOSE_OTHERS;
    block->plan.report_fd = ac_server.received[CHANNEL];
    block->plan.parent = ac_server.pid;
    read_exactly(block + 1, plan.size);
    if (call.is_isolated) {
        ac_check(block, AC_STEP_ISOLATE, ac_disable_inherited_descriptors(), 0);
        ac_check(block, AC_STEP_ISOLATE, ac_unshare_memory(), 0);
    }
    find_sources(call.has_directory != 0);
    return ac_out_of_the_way(block, ac_server.received[DATA]);
}

/* ---- A child with a keeper ---- */

static int keeper_pid;

/* Returns whether the plan needs a keeper. Python then forks, so that at-fork handlers run in the
 * process that goes on, and both processes call ac_fork_again. */
int ac_fork_prepare_keeper(void)
{
    if (!ac_record(block, AC_RECORD_ADOPTED))
        return 0;
    keeper_pid = getpid();
    ac_post(block->plan.report_fd, (struct ac_message){.kind = AC_KEEPER_MADE, .pid = keeper_pid});
    ac_check(block, AC_STEP_KEEPER, RAW(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, adoption), 0);
    return 1;
}

static _Noreturn void become_keeper(int child)
{
    struct ac_adopted *adopted = ac_record(block, AC_RECORD_ADOPTED);
    *adopted = (struct ac_adopted){child, adoption[0]};
    RAW(SYS_close, adoption[1]);
    RAW(SYS_prctl, PR_SET_PDEATHSIG, 0); /* The keeper watches the server itself. */
    ac_set_signal_mask(~(uint64_t)0, NULL);
    block->plan.flags |= AC_KEPT;
    ac_become_keeper(block);
}

/* Takes what the fork gave, or -errno. Returns only in the child, once its keeper is ready. */
void ac_fork_again(int pid)
{
    if (ac_check(block, AC_STEP_FORK, pid, 0) > 0)
        become_keeper(pid);
    die_with(block->plan.parent = keeper_pid);
    ac_mark_as_kept();
    RAW(SYS_close, adoption[0]);
    char byte;
    long count;
    while ((count = RAW(SYS_read, adoption[1], &byte, 1)) == -EINTR) {
    }
    if (count != 1)
        ac_exit_now(127);
    adoption[1] = ac_out_of_the_way(block, adoption[1]);
}

/* ---- The plan ---- */

static void tell_start(int pid, int pidfd)
{
    int channel = block->plan.report_fd;
    struct ac_message message = {.kind = AC_STARTED, .pid = pid};
    /* If the user has too many descriptors in flight, the news still matters. */
    if (ac_send_rights(channel, &message, sizeof message, &pidfd, pidfd >= 0) < 0)
        ac_send_rights(channel, &message, sizeof message, NULL, 0);
    if (pidfd >= 0)
        RAW(SYS_close, pidfd);
    RAW(SYS_close, channel);
}

/* A sandbox and a change of ids each hold for one thread, and an at-fork handler may have started
 * another. */
static void confine(void)
{
    const struct ac_identity *ids = ac_record(block, AC_RECORD_IDENTITY);
    const int has_sandbox = ac_record(block, AC_RECORD_SANDBOX) != NULL;
    if (!ids && !has_sandbox)
        return;
    struct stat threads;
    if (stat("/proc/self/task", &threads) < 0)
        ac_fail(block, AC_STEP_THREADS, -errno, 0);
    if (threads.st_nlink != 3) /* 2, and 1 for each */
        ac_fail(block, AC_STEP_THREADS, -EBUSY, 0);
    if (ids) {
        ac_change_identity(block, ids);
        RAW(SYS_prctl, PR_SET_DUMPABLE, 1); /* as after an exec, so that it owns its /proc/self */
    }
    if (has_sandbox)
        ac_enter_sandbox(block);
}

/* Carries out the plan, and tells the caller. Returns what ac_changed_streams does. */
int ac_fork_start(void)
{
    int pid = (int)RAW(SYS_getpid);
    int pidfd = call.wants_pidfd ? ac_pidfd_open(pid) : -1; /* before any limit can forbid it */
    if (pidfd >= 0)
        pidfd = ac_out_of_the_way(block, pidfd);
    if (ac_server.old_limit[1])
        RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, ac_server.old_limit, 0);
    if (!(block->plan.flags & (AC_NEW_GROUP | AC_NEW_SESSION)))
        RAW(SYS_setpgid, 0, call.group); /* refused if the server is in another session */
    ac_set_up(block);
    confine();
    ac_close_sources(block, 1);
    if (adoption[1] >= 0)
        RAW(SYS_close, adoption[1]);
    /* Even with a keeper, the child says so itself. A caller that has not heard this can then be
     * sure that none of its code has run, and ask again. */
    tell_start(pid, pidfd);
    free(block);
    return ac_changed_streams();
}
