/* Makes the tree's sockets, and holds a copy of each for as long as we may have to act on it.
 *
 * To bind or connect for the caller we need its very socket, and default Docker lets us take no
 * descriptor from it. A copy keeps the socket open, so it is released as soon as the socket is
 * connected or listening. We do not see `close`: a sweep finds the copies that are left over. */
#include "supervisor.h"

#include <sys/epoll.h>
#include <sys/resource.h>

enum { MOST_COPIES = 16384 };

struct copy {
    int fd;
    ino_t inode;
    int holder, holders_fd; /* where it was last seen in the tree */
    int misses;             /* how many sweeps in a row have not found it */
};

static struct copy copies[MOST_COPIES];
static int copy_count, capacity, sweep_at = 64;
static dev_t socket_device; /* an inode number means a socket only on this device */
static int connecting = -1; /* an epoll set of the copies that are being connected */

long sv_sockets_begin(void)
{
    /* The keeper needs descriptors too, to read /proc and to kill. */
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    capacity = limit.rlim_cur / 2 < MOST_COPIES ? (int)(limit.rlim_cur / 2) : MOST_COPIES;
    connecting = (int)sv_result(epoll_create1(EPOLL_CLOEXEC));
    return connecting;
}

int sv_connecting_set(void)
{
    return connecting;
}

bool sv_holds_sockets(void)
{
    return copy_count > 0;
}

static struct copy *copy_of(dev_t device, ino_t inode)
{
    for (int i = copy_count; device == socket_device && i--;)
        if (copies[i].inode == inode)
            return &copies[i];
    return NULL;
}

static void drop(struct copy *copy)
{
    epoll_ctl(connecting, EPOLL_CTL_DEL, copy->fd, NULL);
    close(copy->fd);
    *copy = copies[--copy_count];
}

void sv_release(const struct sv_socket *socket)
{
    struct copy *copy = copy_of(socket_device, socket->inode);
    if (copy)
        drop(copy);
}

void sv_release_when_connected(const struct sv_socket *socket)
{
    struct copy *copy = copy_of(socket_device, socket->inode);
    struct epoll_event event = {EPOLLOUT | EPOLLONESHOT, {.u64 = socket->inode}};
    if (copy && epoll_ctl(connecting, EPOLL_CTL_ADD, copy->fd, &event) < 0)
        epoll_ctl(connecting, EPOLL_CTL_MOD, copy->fd, &event);
}

/* Call it when sv_connecting_set is readable. It runs `before` while the copies are still held. */
void sv_release_connected(void (*before)(void))
{
    struct epoll_event events[64];
    int count = epoll_wait(connecting, events, 64, 0);
    before();
    for (int i = 0; i < count; i++) {
        struct copy *copy = copy_of(socket_device, events[i].data.u64);
        if (copy && !(events[i].events & (EPOLLERR | EPOLLHUP))) {
            sv_note_connected(copy->fd);
            drop(copy);
        }
    }
}

static void note_holder(int pid, int fd, const struct stat *file, void *unused)
{
    (void)unused;
    struct copy *copy = copy_of(file->st_dev, file->st_ino);
    if (copy)
        *copy = (struct copy){copy->fd, copy->inode, pid, fd, 0};
}

static bool is_where_it_was(const struct copy *copy)
{
    char path[48];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", copy->holder, copy->holders_fd);
    return stat(path, &file) == 0 && file.st_dev == socket_device && file.st_ino == copy->inode;
}

/* Releases the copies that no member holds. A socket on its way to another process is held by
 * none for a moment, so a sweep that is in no hurry allows it a miss. */
void sv_release_closed(int misses_allowed)
{
    bool some_have_moved = false;
    SV_INSPECTING;
    for (int i = 0; i < copy_count; i++) {
        copies[i].misses = is_where_it_was(&copies[i]) ? 0 : copies[i].misses + 1;
        some_have_moved |= copies[i].misses > 0;
    }
    if (some_have_moved)
        sv_each_descriptor(note_holder, NULL);
    for (int i = copy_count; i--;)
        if (copies[i].misses > misses_allowed)
            drop(&copies[i]);
    sweep_at = 2 * copy_count + 64;
}

/* The socket can then neither send nor receive but through the loopback device. Only
 * CAP_NET_RAW could undo that, and the child lacks it. */
static long keep_to_loopback(int fd)
{
    return sv_result(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo"));
}

/* We could not judge where datagrams go without trapping every send. But programs, Java among
 * them, list the network's interfaces through a UDP socket. So they get one that is shut down,
 * which is for good. It is bound to a port by number, which is for good too, so that it cannot be
 * moved to the port of a host's server and take its datagrams. */
static long mute(int fd, int family)
{
    struct sv_endpoint here = {sv_mapped(htonl(INADDR_LOOPBACK)), 0};
    long result = -EADDRINUSE;
    for (int tries = 0; tries < 8 && result == -EADDRINUSE; tries++) {
        struct sv_address address = sv_address_for(family, &here);
        int finder = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        bool found = bind(finder, &address.any, address.size) == 0 &&
                     sv_address_of(finder, &address) == 0;
        sv_close(&finder);
        result = found ? sv_result(bind(fd, &address.any, address.size)) : -EACCES;
    }
    shutdown(fd, SHUT_WR); /* it says ENOTCONN, and takes effect */
    return result;
}

long sv_make_socket(struct sv_call *call, int family, int type, int protocol)
{
    int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    bool is_confined = sv_has_duty(AC_SUPERVISE_NETWORK) && family != AF_UNIX;
    bool is_tcp = kind == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP);
    bool is_udp = kind == SOCK_DGRAM && (protocol == 0 || protocol == IPPROTO_UDP);
    if (is_confined && ((family != AF_INET && family != AF_INET6) || (!is_tcp && !is_udp)))
        return -EACCES;
    if (copy_count >= sweep_at || copy_count == capacity)
        sv_release_closed(0);
    if (copy_count == capacity)
        return -ENFILE;

    struct stat status;
    SV_OWNED fd = socket(family, type | SOCK_CLOEXEC, protocol);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    long result = is_confined ? keep_to_loopback(fd) : 0;
    if (result == 0 && is_confined && is_udp)
        result = mute(fd, family);
    if (result < 0 || (result = sv_reply_with_descriptor(call, fd, type & SOCK_CLOEXEC)) < 0)
        return result;
    socket_device = status.st_dev;
    if (!is_confined || !is_udp)
        copies[copy_count++] =
            (struct copy){sv_take(&fd), status.st_ino, call->thread, (int)result, 0};
    return SV_ANSWERED;
}

static long option_of(int fd, int name, int *value)
{
    socklen_t size = sizeof *value;
    return sv_result(getsockopt(fd, SOL_SOCKET, name, value, &size));
}

/* Finds the socket behind one of the caller's descriptors. It succeeds with only the inode if
 * the socket is out of our reach, or the kernel can judge `address`. That may be null. */
long sv_get_socket(struct sv_call *call, int fd, const struct sv_address *address,
                   struct sv_socket *socket)
{
    struct stat status;
    SV_OWNED pinned = fd < 0 ? -EBADF : (int)sv_pin_descriptor(call, fd);
    if (pinned < 0 || fstat(pinned, &status) < 0)
        return pinned < 0 ? pinned : -errno;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    const struct copy *copy = copy_of(status.st_dev, status.st_ino);
    socket->inode = status.st_ino;
    if (copy)
        socket->fd = fcntl(copy->fd, F_DUPFD_CLOEXEC, 0);
    else if (sv_has_duty(AC_SUPERVISE_UNIX) ||
             (sv_has_duty(AC_SUPERVISE_BORROWING) && address && sv_unix_path(address)))
        socket->fd = sv_borrow(call, fd);
    if (socket->fd < 0)
        return copy ? -errno : 0;
    long result = option_of(socket->fd, SO_DOMAIN, &socket->family);
    return result < 0 ? result : option_of(socket->fd, SO_TYPE, &socket->type);
}
