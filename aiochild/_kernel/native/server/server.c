/* The fork server's loop: its descriptors, its clients and their calls.
 *
 * After each fork, every page that the server writes to is a fault. Python writes
 * to scores of them, so it is left only the fork itself and what is rare. */
#include "server.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

enum { LINGER_PAUSE_MS = 50 }; /* no event says that a family is empty */
enum { TIME_TO_DIE_MS = 900 };

struct ac_server ac_server;
static volatile sig_atomic_t ending;

/* ---- Descriptors ---- */

static int hold(int fd, enum ac_role role)
{
    if (fd >= ac_server.slot_count) {
        int old = ac_server.slot_count, count = 2 * fd + 16;
        struct ac_slot *slots = realloc(ac_server.slots, (size_t)count * sizeof *slots);
        if (!slots)
            return -ENOMEM;
        memset(slots + old, 0, (size_t)(count - old) * sizeof *slots);
        ac_server.slots = slots;
        ac_server.slot_count = count;
    }
    ac_server.slots[fd].role = role;
    return 0;
}

static int watch(int fd, enum ac_role role)
{
    int known = fd < ac_server.slot_count && ac_server.slots[fd].watched;
    int result = known ? 0 : ac_set_add(ac_server.set, fd, 0);
    if (result < 0)
        return result;
    if ((result = hold(fd, role)) < 0)
        ac_set_remove(ac_server.set, fd);
    else
        ac_server.slots[fd].watched = 1;
    return result;
}

int ac_server_watch(int fd)
{
    return watch(fd, AC_OTHER);
}

int ac_server_admit(int client)
{
    return watch(client, AC_CLIENT);
}

void ac_server_unwatch(int fd)
{
    if (ac_server.slots[fd].watched)
        ac_set_remove(ac_server.set, fd);
    ac_server.slots[fd].watched = 0;
}

void ac_server_drop(int fd)
{
    ac_server_unwatch(fd); /* a new child may still have a copy, which would keep it in the set */
    if (ac_server.slots[fd].tethered)
        ac_close_all(ac_server.slots[fd].tether, 2);
    ac_server.slots[fd] = (struct ac_slot){0};
    close(fd);
}

/* ---- Clients and calls ---- */

static void dismiss(int client)
{
    ac_server_drop(client);
    ac_kill_children_of(client);
    if (client == ac_server.control)
        ending = 1;
}

static void close_received(int first)
{
    while (ac_server.received_count > first)
        close(ac_server.received[--ac_server.received_count]);
    ac_server.received_count = 0;
}

static int take_call(int client)
{
    unsigned char kind = 0;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof ac_server.received)];
    } rights;
    struct iovec vector = {&kind, 1};
    struct msghdr message = {.msg_iov = &vector, .msg_iovlen = 1};
    message.msg_control = &rights;
    message.msg_controllen = sizeof rights;
    ssize_t size = recvmsg(client, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN)
        return AC_EVENT_NONE;
    if (size > 0 && CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS) {
        size_t bytes = rights.header.cmsg_len - CMSG_LEN(0); /* at most SCM_MAX_FD of them */
        memcpy(ac_server.received, CMSG_DATA(&rights.header), bytes);
        ac_server.received_count = (int)(bytes / sizeof(int));
    }

    int channel = ac_server.received[0], result;
    int is_call = (kind & ~(AC_CALL_SCOPE | AC_CALL_BY_VALUE | AC_CALL_KEPT)) == AC_CALL;
    if (size > 0 && message.msg_flags & MSG_CTRUNC) {
        if (ac_server.received_count)
            ac_refuse(channel, EMFILE);
    } else if (!is_call || ac_server.received_count < 2) {
        dismiss(client);
    } else if ((result = watch(channel, AC_TAKEN)) < 0) {
        ac_refuse(channel, -result);
    } else {
        ac_server.slots[channel].client = client;
        ac_server.slots[channel].scope = kind & AC_CALL_SCOPE;
        ac_server.slots[channel].is_kept = kind & AC_CALL_KEPT;
        return kind & AC_CALL_BY_VALUE ? AC_EVENT_FORK_BY_VALUE : AC_EVENT_FORK;
    }
    close_received(0);
    return AC_EVENT_NONE;
}

/* Takes the new child's pid, or -errno. */
void ac_server_forked(int pid)
{
    int channel = ac_server.received[0];
    close_received(1);
    if (pid < 0) {
        ac_refuse(channel, -pid);
        ac_server_drop(channel);
        return;
    }
    struct ac_slot *child = &ac_server.slots[channel];
    child->pid = pid;
    child->role = child->is_kept ? AC_KEEPING : AC_RUNNING;
    ac_server.running++;
    if (child->is_kept) { /* A keeper outlives the server, to kill its tree and clear up. */
        ac_server_unwatch(channel);
        return;
    }
    ac_family_open(&child->family, pid, child->scope, -1, channel);
    const int target = child->scope == AC_CONTAIN_PROCESS ? pid : -pid;
    child->tethered = ac_tether_tie(target, child->tether) == 0;
}

/* One event at a time: epoll then serves the ready descriptors in rotation, and none
 * can be closed between its event and its handling. */
int ac_server_next_event(int timeout_ms)
{
    if (ac_server.lingering) {
        ac_reap();
        if (timeout_ms < 0 || timeout_ms > LINGER_PAUSE_MS)
            timeout_ms = LINGER_PAUSE_MS;
    }
    if (ending)
        return AC_EVENT_END;
    struct epoll_event event;
    int count = epoll_wait(ac_server.set, &event, 1, timeout_ms);
    if (count <= 0) /* after a signal, Python may have a handler to run */
        return count == 0 || errno == EINTR ? AC_EVENT_NONE : AC_EVENT_END;
    int fd = event.data.fd;
    eventfd_t signals;
    switch (ac_server.slots[fd].role) {
    case AC_CLIENT:
        return take_call(fd);
    case AC_WAKEUP:
        eventfd_read(fd, &signals);
        ac_reap();
        return AC_EVENT_NONE;
    case AC_RUNNING:
    case AC_LINGERING:
        ac_obey(fd);
        return AC_EVENT_NONE;
    case AC_OWNER:
        return AC_EVENT_END;
    default:
        return fd;
    }
}

/* ---- The start and the end ---- */

/* A handler, and no blocked signal: a preloaded module may have started a thread. */
static void on_signal(int signal)
{
    int saved = errno;
    if (signal == SIGTERM)
        ending = 1;
    RAW(SYS_write, ac_server.wakeup, &(uint64_t){1}, sizeof(uint64_t));
    errno = saved;
}

static void handle_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(SIGCHLD, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

/* The server holds a descriptor for each child of each client. */
static void raise_descriptor_limit(void)
{
    uint64_t limit[2];
    if (RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, limit) < 0 || limit[0] == limit[1])
        return;
    limit[0] = limit[1];
    RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, limit, ac_server.old_limit);
}

/* `control` is the first client, and the server ends when that or `owner` does. */
int ac_server_open(int control, int owner)
{
    ac_server.pid = getpid();
    ac_server.control = control;
    for (int fd = 0; fd < 3; fd++)
        fstat(fd, &ac_server.streams[fd]);
    raise_descriptor_limit();
    if ((ac_server.set = ac_set_new()) < 0)
        return ac_server.set;
    if ((ac_server.wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -errno;
    int result;
    if ((result = hold(ac_server.set, AC_OTHER)) < 0 ||
        (result = watch(ac_server.wakeup, AC_WAKEUP)) < 0 ||
        (result = watch(control, AC_CLIENT)) < 0)
        return result;
    /* A fork of the owner may hold the socket open, so watch its pidfd as well. */
    int pidfd = ac_pidfd_open(owner);
    if (pidfd >= 0 && (result = watch(pidfd, AC_OWNER)) < 0)
        return result;
    handle_signals(on_signal);
    RAW(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1);
    RAW(SYS_prctl, PR_SET_PDEATHSIG, 0); /* from here on we have things to see to before we die */
    return 0;
}

/* In a new child: gives up all of the server's but the call that is taken. */
void ac_server_leave(void)
{
    handle_signals(SIG_DFL);
    for (int fd = 0; fd < ac_server.slot_count; fd++) {
        const struct ac_slot *slot = &ac_server.slots[fd];
        if (slot->role != AC_UNUSED && slot->role != AC_TAKEN)
            RAW(SYS_close, fd);
        for (int i = 0; slot->tethered && i < 2; i++)
            RAW(SYS_close, slot->tether[i]);
    }
}

/* In a child: a bit for each standard stream that is another file than the server's. */
int ac_changed_streams(void)
{
    int changed = 0;
    for (int fd = 0; fd < 3; fd++) {
        struct stat now, *before = &ac_server.streams[fd];
        if (fstat(fd, &now) < 0 || now.st_dev != before->st_dev || now.st_ino != before->st_ino)
            changed |= 1 << fd;
    }
    return changed;
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Kills every child, and reports on those that die in good time. */
void ac_server_close(void)
{
    for (int fd = 0; fd < ac_server.slot_count; fd++)
        if (ac_server.slots[fd].role == AC_CLIENT)
            dismiss(fd);
    int64_t deadline = now_ms() + TIME_TO_DIE_MS;
    while (ac_server.running + ac_server.lingering && now_ms() < deadline) {
        ac_sleep_us(1000);
        ac_reap();
    }
}

/* What an extension module has printed with the C library. */
void ac_flush_c_streams(void)
{
    fflush(NULL);
}

/* Gives the C library's free memory back to the kernel. Only glibc can. */
void ac_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
