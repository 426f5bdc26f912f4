/* The fork server as the guard of its children's keepers.
 *
 * If a keeper is killed, its tree passes to the server, which is the next subreaper. The server
 * must kill those orphans, and spare the daemons that other children have left to it. It tells
 * them apart by a mark: a lower hard RLIMIT_LOCKS. Every descendant inherits that limit, none can
 * raise it without privilege, and Linux has not enforced it since 2.4. */
#include "server.h"

#include <sys/resource.h>
#include <sys/wait.h>

/* Root in a container may not ask about another user's process. That counts as marked. */
static uint64_t limit_of(int pid)
{
    uint64_t limit[2] = {0, 0};
    RAW(SYS_prlimit64, pid, RLIMIT_LOCKS, 0, limit);
    return limit[1];
}

/* In a child that a keeper adopts. */
void ac_mark_as_kept(void)
{
    uint64_t own = limit_of(0), lower = own > INT32_MAX ? INT32_MAX : own - (own > 0);
    RAW(SYS_prlimit64, 0, RLIMIT_LOCKS, ((uint64_t[]){lower, lower}), 0);
}

static void kill_if_orphan(int pid, void *count)
{
    siginfo_t info; /* A child that we have not reaped keeps its number. */
    if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
        limit_of(pid) < limit_of(0) && !ac_is_a_calls_child(pid) && kill(pid, SIGKILL) == 0)
        ++*(int *)count;
}

/* Returns whether there were any. Their own children are orphans by the next call. */
int ac_kill_orphans(void)
{
    int count = 0, listing = (int)ac_open("/proc", O_RDONLY | O_DIRECTORY);
    if (listing < 0)
        return listing == -EMFILE || listing == -ENFILE; /* so that we are called again */
    ac_each_number(listing, kill_if_orphan, &count);
    close(listing);
    return count > 0;
}
