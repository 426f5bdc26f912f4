/* The fork server's children: it signals them on request, reaps them, and reports on each.
 *
 * The server is a subreaper, so what a child leaves behind becomes the server's child, and its
 * end wakes the server. proc/family.c finds and signals all that is stopped with a child. */
#include "server.h"

#include <sys/socket.h>
#include <sys/wait.h>

/* The caller may be gone. A channel has room for all that it ever carries. */
void ac_post(int channel, struct ac_message message)
{
    ac_send_rights(channel, &message, sizeof message, NULL, 0);
}

static void tell(int channel, int kind)
{
    const struct ac_slot *child = &ac_server.slots[channel];
    ac_post(channel, (struct ac_message){.kind = kind, .pid = child->pid, .exit = child->exit});
}

void ac_tell_failure(int channel, int pid, const struct ac_report *report)
{
    ac_post(channel, (struct ac_message){.kind = AC_FAILED, .pid = pid, .report = *report});
}

void ac_refuse(int channel, int error)
{
    ac_tell_failure(channel, 0, &(struct ac_report){.step = AC_STEP_FORK, .error = error});
    ac_post(channel, (struct ac_message){.kind = AC_EMPTY});
}

static void signal_child(struct ac_slot *child, int signal, int whom)
{
    if (child->role == AC_RUNNING || child->role == AC_LINGERING)
        ac_family_signal(&child->family, signal, whom);
}

void ac_obey(int channel)
{
    struct ac_slot *child = &ac_server.slots[channel];
    struct ac_request request;
    if (recv(channel, &request, sizeof request, MSG_DONTWAIT) != sizeof request) {
        ac_server_unwatch(channel); /* the caller is gone */
        signal_child(child, SIGKILL, AC_REQUEST_SIGNAL);
    } else if (request.kind <= AC_REQUEST_SIGNAL_THE_REST) {
        signal_child(child, request.value, request.kind);
    }
}

void ac_kill_children_of(int client)
{
    for (int fd = 0; fd < ac_server.slot_count; fd++) {
        struct ac_slot *child = &ac_server.slots[fd];
        if (child->client == client && child->role == AC_KEEPING)
            shutdown(fd, SHUT_RD); /* The keeper shares this end, and takes the caller for dead. */
        else if (child->client == client)
            signal_child(child, SIGKILL, AC_REQUEST_SIGNAL);
    }
}

static void finish(int channel)
{
    tell(channel, AC_EMPTY);
    ac_family_close(&ac_server.slots[channel].family);
    ac_server_drop(channel);
}

static void reap_child(int channel)
{
    struct ac_slot *child = &ac_server.slots[channel];
    struct ac_rusage usage = {0};
    RAW(SYS_wait4, child->pid, &child->exit.status, WNOHANG, &usage);
    ac_copy_usage(&child->exit, &usage);
    child->family.is_reaped = 1;
    ac_server.running--;
    const int is_empty = ac_family_is_empty(&child->family); /* first, so the caller wakes once */
    if (child->exit.status) /* It may have died before it could say so. A repeat is ignored. */
        tell(channel, AC_STARTED);
    tell(channel, AC_EXITED);
    if (is_empty) {
        finish(channel);
    } else {
        child->role = AC_LINGERING;
        ac_server.lingering++;
    }
}

static void reap_keeper(int channel)
{
    int status = 0;
    waitpid(ac_server.slots[channel].pid, &status, WNOHANG);
    ac_server.running--;
    if (status == 0) {
        ac_server_drop(channel);
    } else {
        tell(channel, AC_KEEPER_LOST);
        ac_server.slots[channel].role = AC_ORPHANED;
        ac_server.lingering++;
    }
}

/* The channel of the child with this pid and role, or -1. */
static int channel_of(int pid, enum ac_role role)
{
    for (int fd = 0; fd < ac_server.slot_count; fd++)
        if (ac_server.slots[fd].role == role && ac_server.slots[fd].pid == pid)
            return fd;
    return -1;
}

int ac_is_a_calls_child(int pid)
{
    return channel_of(pid, AC_RUNNING) >= 0;
}

/* Ends the calls whose child has been reaped, and of which nothing more is left. */
static void finish_lingering(void)
{
    int has_orphans = -1; /* not yet known */
    for (int fd = 0; ac_server.lingering && fd < ac_server.slot_count; fd++) {
        struct ac_slot *child = &ac_server.slots[fd];
        if (child->role == AC_ORPHANED && has_orphans < 0)
            has_orphans = ac_kill_orphans();
        if (child->role == AC_ORPHANED && !has_orphans) {
            ac_server.lingering--;
            ac_server_drop(fd);
        } else if (child->role == AC_LINGERING && ac_family_is_empty(&child->family)) {
            ac_server.lingering--;
            finish(fd);
        }
    }
}

void ac_reap(void)
{
    for (;;) {
        siginfo_t news = {0};
        if (waitid(P_ALL, 0, &news, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) < 0 || !news.si_pid)
            break;
        const int pid = news.si_pid, keepers = channel_of(pid, AC_KEEPING);
        const int childs = channel_of(pid, AC_RUNNING);
        if (news.si_code == CLD_STOPPED || news.si_code == CLD_TRAPPED) {
            waitid(P_PID, (id_t)pid, &news, WSTOPPED | WNOHANG);
            if (keepers >= 0) /* A descendant has stopped it, and so would escape its limits. */
                kill(pid, SIGCONT);
        } else if (keepers >= 0) {
            reap_keeper(keepers);
        } else if (childs >= 0) {
            reap_child(childs);
        } else {
            waitpid(pid, NULL, WNOHANG);
        }
    }
    finish_lingering();
}
