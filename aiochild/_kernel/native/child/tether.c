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
    for (int i = 0; i < 2 && result >= 0; i++)
        if ((result = RAW(SYS_fcntl, ends[i], F_SETOWN, target)) >= 0 &&
            (result = RAW(SYS_fcntl, ends[i], F_SETSIG, SIGKILL)) >= 0)
            result = RAW(SYS_fcntl, ends[i], F_SETFL, O_ASYNC | O_NONBLOCK);
    if (result < 0) {
        ac_tether_disarm(ends[0], ends[1]);
        ac_close_all(ends, 2);
    }
    return (int)result;
}

void ac_tether_pull(int read_end, int write_end)
{
    RAW(SYS_close, read_end);
    RAW(SYS_close, write_end);
}

void ac_tether_disarm(int read_end, int write_end)
{
    RAW(SYS_fcntl, read_end, F_SETOWN, 0);
    RAW(SYS_fcntl, write_end, F_SETOWN, 0);
}

/* Signals the target, whoever may have its number by now. A write fires the read end. Some
 * kernels do that only for an empty pipe, so we read the byte back, with the other end quiet. */
int ac_tether_signal(int read_end, int write_end, int signal)
{
    char byte = 0;
    RAW(SYS_fcntl, write_end, F_SETFL, O_NONBLOCK);
    long result = RAW(SYS_fcntl, read_end, F_SETSIG, signal);
    if (result >= 0 && (result = RAW(SYS_write, write_end, &byte, 1)) > 0)
        result = RAW(SYS_read, read_end, &byte, 1);
    RAW(SYS_fcntl, read_end, F_SETSIG, SIGKILL);
    RAW(SYS_fcntl, write_end, F_SETFL, O_ASYNC | O_NONBLOCK);
    return result < 0 ? (int)result : 0;
}
