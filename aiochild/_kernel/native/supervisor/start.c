/* Starts the supervisor's thread in the keeper, and sets it up from the plan's records.
 *
 * It is the keeper's thread because, under Yama, only an ancestor may read a process's memory, and
 * only the keeper stays the ancestor of orphans. The keeper's own loop never waits for it. */
#include "supervisor.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>

static int to_child = -1;

/* Before the child is made: it may share the plan's memory, and renumbers the descriptors there. */
void ac_supervisor_prepare(struct ac_block *block)
{
    if (ac_record(block, AC_RECORD_SUPERVISOR))
        ac_keeper_watch(to_child = ac_handed(block, AC_FD_TO_SUPERVISED), 0);
}

static long read_policy(struct ac_block *block, int child)
{
    long result = 0;
    sv_policy.duties = ((struct ac_supervisor *)ac_record(block, AC_RECORD_SUPERVISOR))->duties;
    AC_EACH(const struct ac_mark, mark, block, AC_RECORD_MARK)
        if ((result = sv_add_path(mark->kind, (const char *)(mark + 1))) < 0)
            return result;
    if (sv_has_duty(AC_SUPERVISE_READING | AC_SUPERVISE_AUDIT | AC_SUPERVISE_TRUNCATION))
        sv_add_streams(child);
    sv_use_routes(block);
    return 0;
}

static long set_up(struct ac_block *block, int *listener)
{
    /* The child has its own limits by now. We hold a descriptor for each path and new socket. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    long result = sv_identity_begin();
    if (result < 0 || (result = sv_sockets_begin()) < 0 || (result = sv_owners_begin()) < 0)
        return result;

    struct pollfd arrival = {to_child, POLLIN, 0};
    while (poll(&arrival, 1, -1) < 0 && errno == EINTR) {
    }
    int32_t child;
    int fds[2];
    size_t count = 2;
    if ((result = ac_receive_rights(to_child, &child, sizeof child, fds, &count)) < 0 || count < 2)
        return result < 0 ? result : -EMFILE;
    *listener = fds[0];
    sv_policy.root = fds[1];
    return read_policy(block, child);
}

/* Once the listener is closed, every call that the filter hands over fails with ENOSYS. */
static void *supervise(void *block)
{
    SV_OWNED listener = -1;
    int32_t error = (int32_t)-set_up(block, &listener);
    send(to_child, &error, sizeof error, MSG_NOSIGNAL);
    if (!error)
        sv_serve(listener);
    return NULL;
}

/* Once the keeper has made the child, and closed what it does not need. */
void ac_supervisor_start(struct ac_block *block)
{
    enum { STACK_SIZE = 512 * 1024 }; /* musl's default is too small for our paths */
    pthread_attr_t attributes;
    pthread_t thread;
    if (to_child < 0)
        return;
    /* Our own copy, since the keeper closes its channel if the host dies. */
    sv_policy.channel = fcntl(ac_keeper.channel, F_DUPFD_CLOEXEC, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int32_t error =
        sv_policy.channel < 0 ? errno : pthread_create(&thread, &attributes, supervise, block);
    if (error) /* the child reports it */
        send(to_child, &error, sizeof error, MSG_NOSIGNAL);
}
