/* The tether: a pipe that kills a process or a group when its holder dies or execs.
 *
 * Both ends ask for SIGKILL when the other one closes, since either may go first. The kernel
 * keeps a reference to the target, not its number. The rules of child.c apply. */
#include "native.h"

#include <sys/resource.h>

/* `target` is a child that we have not reaped, or minus its number for its group. A tether
 * leaves the last quarter of the descriptors to those who cannot do without. */
int ac_tether_tie(int target, int *ends)
{
    uint64_t limit[2] = {UINT64_MAX, 0};
    ends[0] = ends[1] = -1;
    long result = ac_pipe(ends, 0);
    if (result < 0)
        return (int)result;
    RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, limit);
    if ((uint64_t)ends[1] >= limit[0] - limit[0] / 4)
        result = -EMFILE;
    else /* Even an empty pipe counts in full against the pages that a user's pipes may have. */
        RAW(SYS_fcntl, ends[0], F_SETPIPE_SZ, 1);
    for (int i = 0; i < 2 && result >= 0; i++)
        if ((result = RAW(SYS_fcntl, ends[i], F_SETOWN, target)) >= 0 &&
            (result = RAW(SYS_fcntl, ends[i], F_SETSIG, SIGKILL)) >= 0)
            result = RAW(SYS_fcntl, ends[i], F_SETFL, O_ASYNC | O_NONBLOCK);
    if (result < 0) {
        ac_tether_close(ends[0], ends[1], 1);
        ends[0] = ends[1] = -1;
    }
    return (int)result;
}

/* Unless it is disarmed first, or another process has copies, this kills the target. */
void ac_tether_close(int read_end, int write_end, int disarm)
{
    if (disarm) {
        RAW(SYS_fcntl, read_end, F_SETOWN, 0);
        RAW(SYS_fcntl, write_end, F_SETOWN, 0);
    }
    RAW(SYS_close, read_end);
    RAW(SYS_close, write_end);
}
