/* The system calls that Python lacks, or lacks in some builds. */
#include "native.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

int ac_pidfd_open(int pid)
{
    return (int)RAW(AC_SYS_PIDFD_OPEN, pid, 0);
}

int ac_pidfd_signal(int pidfd, int signal, int to_group)
{
    long flags = to_group ? AC_SIGNAL_PROCESS_GROUP : 0;
    return (int)RAW(AC_SYS_PIDFD_SEND_SIGNAL, pidfd, signal, 0, flags);
}

/* The kernel counts the parent's peak as the child's, so only a figure clearly
 * above it is the child's own. Its counters are approximate: hence the margin. */
static int64_t own_peak(long peak)
{
    struct rusage self;
    if (getrusage(RUSAGE_SELF, &self) < 0)
        return -1;
    return peak > self.ru_maxrss + self.ru_maxrss / 16 + 1024 ? peak : -1;
}

/* Returns 1 if the child has exited, else 0. With no pidfd it goes by number. */
int ac_wait(int pidfd, int pid, int leave_unreaped, struct ac_exit *result)
{
    siginfo_t info = {0};
    struct ac_rusage usage = {0};
    long options = WEXITED | WNOHANG | (leave_unreaped ? WNOWAIT : 0);
    long error = pidfd < 0 ? -EBADF : RAW(SYS_waitid, AC_P_PIDFD, pidfd, &info, options, &usage);
    if (error < 0 && error != -ECHILD) /* also for a filter installed since the probe */
        error = RAW(SYS_waitid, P_PID, pid, &info, options, &usage);
    if (error < 0)
        return (int)error;
    if (info.si_code == CLD_EXITED)
        result->status = (info.si_status & 0xff) << 8;
    else if (info.si_code == CLD_KILLED || info.si_code == CLD_DUMPED)
        result->status = info.si_status | (info.si_code == CLD_DUMPED ? 0x80 : 0);
    else
        return 0;
    ac_copy_usage(result, &usage);
    result->max_rss_kib = own_peak(usage.max_rss_kib);
    return 1;
}

/* Each action is the kernel's own struct, and either may be NULL. */
int ac_swap_signal_action(int number, const char *action, char *old)
{
    return (int)RAW(SYS_rt_sigaction, number, action, old, sizeof(uint64_t));
}

void ac_close(int fd)
{
    RAW(SYS_close, fd);
}

/* A link itself, so that /dev/stdout leads to nothing that could be opened or allowed in a
 * sandbox. Without /proc that name leads nowhere, and any file will do. */
static long open_plug(void)
{
    long fd = ac_open("/proc/self", O_PATH | O_NOFOLLOW);
    return fd >= 0 ? fd : ac_open("/", O_PATH);
}

/* Fills the standard streams that the host has closed, and returns a bit for each. Otherwise
 * what we open next would take such a number, and another thread's print() could reach it
 * before we moved it. To read or write a plug fails as if it were closed. */
int ac_plug_streams(void)
{
    struct pollfd streams[3] = {{.fd = 0}, {.fd = 1}, {.fd = 2}};
    if (poll(streams, 3, 0) == 0)
        return 0;
    int plugs = 0;
    long fd;
    while ((fd = open_plug()) >= 0 && fd < 3)
        plugs |= 1 << fd;
    if (fd >= 0)
        RAW(SYS_close, fd);
    return plugs;
}

void ac_unplug_streams(int plugs)
{
    for (int fd = 0; fd < 3; fd++)
        if (plugs >> fd & 1)
            RAW(SYS_close, fd);
}

int ac_socket_pair(int *ends, int stream)
{
    int type = stream ? SOCK_STREAM : SOCK_SEQPACKET;
    return socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;
}

int ac_signal_fd(uint64_t signals)
{
    return (int)RAW(SYS_signalfd4, -1, &signals, sizeof signals, O_CLOEXEC | O_NONBLOCK);
}

int ac_hung_up(int fd)
{
    struct pollfd entry = {.fd = fd};
    while (poll(&entry, 1, 0) < 0 && errno == EINTR) {
    }
    return (entry.revents & POLLHUP) != 0;
}

/* The wait status of a process that someone else reaped: -EAGAIN until the kernel
 * has stored it, and -ENOSYS if it never will. */
int ac_exit_info(int pidfd)
{
    enum { INFO_EXIT = 8 };
    const unsigned long get_info = 0xC040FF0B;
    struct {
        uint64_t mask;
        uint32_t unused[13];
        int32_t status;
    } info = {.mask = INFO_EXIT};
    int final = ac_hung_up(pidfd); /* asked first: the status is stored before the hang-up */
    long result = RAW(SYS_ioctl, pidfd, get_info, &info);
    if (result == 0 && info.mask & INFO_EXIT)
        return info.status;
    return !final && (result == 0 || result == -ESRCH) ? -EAGAIN : -ENOSYS;
}

/* write(2) without SIGPIPE, which would end a host that does not ignore it. */
ssize_t ac_write(int fd, const char *data, size_t size)
{
    sigset_t only_pipe, previous;
    sigemptyset(&only_pipe);
    sigaddset(&only_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &only_pipe, &previous);
    long result = RAW(SYS_write, fd, data, size);
    if (result == -EPIPE)
        sigtimedwait(&only_pipe, NULL, &(struct timespec){0, 0});
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return result;
}

ssize_t ac_send(int fd, const char *data, size_t size, const int *fds, size_t count)
{
    return ac_send_rights(fd, data, size, fds, count);
}

int ac_set_new(void)
{
    return (int)RAW(SYS_epoll_create1, EPOLL_CLOEXEC);
}

int ac_set_add(int set, int fd, int for_writing)
{
    struct epoll_event event = {.events = for_writing ? EPOLLOUT : EPOLLIN, .data.fd = fd};
    return (int)RAW(SYS_epoll_ctl, set, EPOLL_CTL_ADD, fd, &event);
}

void ac_set_remove(int set, int fd)
{
    RAW(SYS_epoll_ctl, set, EPOLL_CTL_DEL, fd, 0);
}

/* Lists up to AC_READY_CAPACITY descriptors that are ready, and returns their number. */
int ac_set_poll(int set, int *ready)
{
    struct epoll_event events[AC_READY_CAPACITY];
    int count = epoll_wait(set, events, AC_READY_CAPACITY, 0);
    for (int i = 0; i < count; i++)
        ready[i] = events[i].data.fd;
    return count < 0 ? 0 : count;
}

/* Reads up to AC_PACKET_CAPACITY bytes. Returns their number, or 0 at the end. */
int ac_message_receive(int channel, char *packet, int *fd)
{
    long result;
    *fd = -1;
    do { /* A peer that left requests unread resets us, ahead of its last messages. */
        size_t count = 1;
        result = ac_receive_rights(channel, packet, AC_PACKET_CAPACITY, fd, &count);
    } while (result == -ECONNRESET);
    return (int)result;
}

int ac_request(int channel, int kind, int value)
{
    const struct ac_request request = {kind, value};
    return (int)ac_send_rights(channel, &request, sizeof request, NULL, 0);
}
