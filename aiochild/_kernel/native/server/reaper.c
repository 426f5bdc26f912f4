/* The fork server's children: it signals them on request, reaps them, and reports on each.
 *
 * The server is a subreaper, so what a child leaves behind becomes the server's child.
 * While one of its unreaped children is in a group, that group's number cannot be a
 * stranger's. So it needs no pidfd to signal safely, nor /proc to see a group empty. */
#include "server.h"

#include <sys/socket.h>
#include <sys/wait.h>

/* The caller may be gone. A channel has room for all that it ever carries. */
static void post(int channel, struct ac_message message)
{
    ac_send_rights(channel, &message, sizeof message, NULL, 0);
}

static void tell(int channel, int kind)
{
    const struct ac_slot *child = &ac_server.slots[channel];
    post(channel, (struct ac_message){.kind = kind, .pid = child->pid, .exit = child->exit});
}

void ac_tell_failure(int channel, int pid, const struct ac_report *report)
{
    post(channel, (struct ac_message){.kind = AC_FAILED, .pid = pid, .report = *report});
}

void ac_refuse(int channel, int error)
{
    ac_tell_failure(channel, 0, &(struct ac_report){.step = AC_STEP_FORK, .error = error});
    post(channel, (struct ac_message){.kind = AC_EMPTY});
}

static int has_live_child(int group)
{
    siginfo_t info; /* without WEXITED, zombies do not count */
    return waitid(P_PGID, (id_t)group, &info, WCONTINUED | WNOHANG | WNOWAIT) == 0;
}

static void signal_child(const struct ac_slot *child, int signal)
{
    if (child->role == AC_LINGERING) {
        if (has_live_child(child->pid))
            kill(-child->pid, signal);
    } else if (child->role == AC_RUNNING) {
        /* It may not have made its group yet, or may have left it. */
        if (!child->leads_group || kill(-child->pid, signal) < 0 || signal == SIGKILL)
            kill(child->pid, signal);
    }
}

void ac_obey(int channel)
{
    const struct ac_slot *child = &ac_server.slots[channel];
    struct ac_request request;
    if (recv(channel, &request, sizeof request, MSG_DONTWAIT) != sizeof request) {
        ac_server_unwatch(channel); /* the caller is gone */
        signal_child(child, SIGKILL);
    } else if (request.kind == AC_REQUEST_SIGNAL) {
        signal_child(child, request.value);
    } else if (request.kind == AC_REQUEST_SIGNAL_LEADER && child->role == AC_RUNNING) {
        kill(child->pid, request.value);
    }
}

void ac_kill_children_of(int client)
{
    for (int fd = 0; fd < ac_server.slot_count; fd++)
        if (ac_server.slots[fd].client == client)
            signal_child(&ac_server.slots[fd], SIGKILL);
}

static void finish(int channel)
{
    tell(channel, AC_EMPTY);
    ac_server_drop(channel);
}

static void reap_child(int channel)
{
    struct ac_slot *child = &ac_server.slots[channel];
    int lingers = child->leads_group && has_live_child(child->pid);
    if (child->leads_group && !lingers)
        kill(-child->pid, SIGKILL); /* the last chance, for members that we cannot see */
    struct ac_rusage usage = {0};
    RAW(SYS_wait4, child->pid, &child->exit.status, WNOHANG, &usage);
    ac_copy_usage(&child->exit, &usage);
    ac_server.running--;
    if (child->exit.status) /* It may have died before it could say so. A repeat is ignored. */
        tell(channel, AC_STARTED);
    tell(channel, AC_EXITED);
    if (lingers) {
        child->role = AC_LINGERING;
        ac_server.lingering++;
    } else {
        finish(channel);
    }
}

static int channel_of(int pid)
{
    for (int fd = 0; fd < ac_server.slot_count; fd++)
        if (ac_server.slots[fd].role == AC_RUNNING && ac_server.slots[fd].pid == pid)
            return fd;
    return -1;
}

void ac_reap(void)
{
    for (;;) {
        siginfo_t zombie = {0};
        if (waitid(P_ALL, 0, &zombie, WEXITED | WNOHANG | WNOWAIT) < 0 || !zombie.si_pid)
            break;
        int channel = channel_of(zombie.si_pid);
        if (channel >= 0)
            reap_child(channel);
        else
            waitpid(zombie.si_pid, NULL, WNOHANG);
    }
    for (int fd = 0; ac_server.lingering && fd < ac_server.slot_count; fd++) {
        if (ac_server.slots[fd].role == AC_LINGERING && !has_live_child(ac_server.slots[fd].pid)) {
            ac_server.lingering--;
            finish(fd);
        }
    }
}
