/* Keeps signals within the tree before Linux 6.12, whose Landlock does that itself.
 *
 * A target that is given as a number cannot change while the caller waits, so the call may
 * continue once the target is known to be the tree's. A group that has only members stays so,
 * because no member may join a group that has a stranger in it. */
#include "supervisor.h"

enum { CAN_KILL = 1 << 5, EVERY_GROUP = -1 };

long sv_judge_target(int pid)
{
    if (pid <= 0 || sv_is_member(pid))
        return pid <= 0 ? -EINVAL : SV_CONTINUE;
    return getpgid(pid) < 0 ? -ESRCH : -EPERM;
}

struct tally {
    int group, members, strangers;
};

static void count(int pid, void *context)
{
    struct tally *tally = context;
    if (getpgid(pid) == tally->group)
        *(sv_is_member(pid) ? &tally->members : &tally->strangers) += 1;
}

/* SV_CONTINUE if the group has members of the tree, and nobody else. */
static long judge_group(int group)
{
    struct tally tally = {.group = group};
    SV_INSPECTING;
    ac_each_process(count, &tally);
    return tally.strangers ? -EPERM : tally.members ? SV_CONTINUE : -ESRCH;
}

/* The kernel would check our real uid, which is not the caller's. */
static bool may_signal(const struct sv_status *caller, int pid)
{
    struct sv_status target;
    char path[32];
    if (caller->capabilities & CAN_KILL)
        return true;
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (sv_read_status(AT_FDCWD, path, &target) < 0)
        return false;
    for (int kind = SV_REAL; kind <= SV_EFFECTIVE; kind++)
        if (caller->uids[kind] == target.uids[SV_REAL] ||
            caller->uids[kind] == target.uids[SV_SAVED])
            return true;
    return false;
}

/* Sends a signal for the caller. A pidfd pins the process while we check it. */
static long send_to(struct sv_call *call, int pid, int signal, const siginfo_t *info)
{
    SV_OWNED process = (int)RAW(AC_SYS_PIDFD_OPEN, pid, 0);
    if (process < 0)
        return process;
    if (!sv_is_member(pid) || !may_signal(&call->status, pid))
        return -EPERM;
    return RAW(AC_SYS_PIDFD_SEND_SIGNAL, process, signal, info, 0);
}

/* A signal to the caller may end its wait, and the call would then be made again. So the reply
 * goes first. */
static long reply_and_signal_caller(struct sv_call *call, int signal, const siginfo_t *info)
{
    sv_reply(call, 0);
    send_to(call, call->status.process, signal, info);
    return SV_ANSWERED;
}

struct broadcast {
    struct sv_call *call;
    int group, signal;
    long result;
};

static void send_if_in_group(int pid, void *context)
{
    struct broadcast *broadcast = context;
    if (pid == broadcast->call->status.process ||
        (broadcast->group != EVERY_GROUP && getpgid(pid) != broadcast->group))
        return;
    long result = send_to(broadcast->call, pid, broadcast->signal, NULL);
    if (broadcast->result != 0 && result != -ESRCH)
        broadcast->result = result;
}

/* Signals the members of a group that has strangers too. */
static long send_to_members(struct sv_call *call, int group, int signal)
{
    struct broadcast broadcast = {call, group, signal, -ESRCH};
    if (!sv_status_of(call))
        return -ESRCH;
    ac_each_process(send_if_in_group, &broadcast);
    if (getpgid(call->thread) == group)
        return reply_and_signal_caller(call, signal, NULL);
    return broadcast.result;
}

static bool is_signal(int signal)
{
    return signal >= 0 && signal <= 64;
}

long sv_kill(struct sv_call *call, int target, int signal)
{
    if (target > 0)
        return sv_judge_target(target);
    if (target == INT_MIN || !is_signal(signal))
        return target == INT_MIN ? -ESRCH : -EINVAL;
    if (target == -1)
        return send_to_members(call, EVERY_GROUP, signal);
    int group = target ? -target : getpgid(call->thread);
    if (group < 0)
        return -ESRCH;
    /* Group 0 is one whose leader is outside our PID namespace. */
    long verdict = group ? judge_group(group) : -EPERM;
    return verdict == -EPERM ? send_to_members(call, group, signal) : verdict;
}

/* Whether some process has this number as its own, its group's or its session's. */
static bool is_in_use(int number)
{
    SV_OWNED any = open("/", O_RDONLY | O_CLOEXEC); /* which never signals its owner */
    return fcntl(any, F_SETOWN, number) == 0;
}

/* F_SETOWN, which chooses who is signalled when a descriptor is ready. */
long sv_judge_owner(int owner)
{
    if (owner == 0 || owner == INT_MIN)
        return owner ? -EINVAL : SV_CONTINUE;
    long verdict = owner > 0 ? sv_judge_target(owner) : judge_group(-owner);
    /* The kernel takes any number that is in use: that of a process which has yet to make its
     * group, or of a session whose leader is gone. aiochild relies on both. */
    if (verdict == -ESRCH && is_in_use(abs(owner)))
        return sv_judge_target(abs(owner)) == -EPERM ? -EPERM : SV_CONTINUE;
    return verdict;
}

long sv_join_group(struct sv_call *call, int pid, int group)
{
    if (!sv_status_of(call))
        return -ESRCH;
    if (group <= 0 || group == (pid ? pid : call->status.process))
        return SV_CONTINUE; /* a new group, or an error */
    return judge_group(group) == SV_CONTINUE ? SV_CONTINUE : -EPERM;
}

/* The caller could swap the descriptor, so this call never continues. */
long sv_signal_pidfd(struct sv_call *call, int fd, int signal, uint64_t address, unsigned flags)
{
    siginfo_t info;
    if (flags || !is_signal(signal)) /* as before Linux 6.9, which added the flags */
        return -EINVAL;
    long pid = sv_descriptor_field(call->thread, fd, "\nPid:");
    long result = pid < 0 ? pid : address ? sv_read(call, address, &info, sizeof info) : 0;
    if (result < 0 || !sv_status_of(call))
        return result < 0 ? result : -ESRCH;
    if (pid == call->status.process && !address)
        return reply_and_signal_caller(call, signal, NULL);
    return pid ? send_to(call, (int)pid, signal, address ? &info : NULL) : -EPERM;
}
