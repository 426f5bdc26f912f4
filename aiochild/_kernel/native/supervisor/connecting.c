/* connect: to the tree's own listeners, to Unix sockets within `write`, and to the relay. */
#include "supervisor.h"

#include <netinet/tcp.h>

enum { FAST_OPEN_AT_CONNECT = 30 };

/* Connects without blocking, although the caller's socket may be a blocking one. */
long sv_connect_at_once(int fd, const struct sv_address *address)
{
    int flags = fcntl(fd, F_GETFL);
    if (!(flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    long result = sv_result(connect(fd, &address->any, address->size));
    /* On loopback the handshake is mostly over by now, and a second call learns how it went. */
    if (result == -EINPROGRESS) {
        long second = sv_result(connect(fd, &address->any, address->size));
        result = second == -EALREADY ? result : second;
    }
    if (!(flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, flags);
    return result;
}

static long connect_to_path(struct sv_call *call, const struct sv_socket *socket, const char *path)
{
    SV_PLACE(place);
    long result = sv_walk(call, AT_FDCWD, path, 0, &place);
    if (result < 0 || place.file < 0)
        return result < 0 ? result : -ENOENT;
    if (!S_ISSOCK(place.status.st_mode))
        return -ECONNREFUSED;
    if (!(sv_rights(&place) & SV_WRITE)) {
        sv_report_file(AC_DENIED_SOCKET, &place);
        return -EACCES;
    }
    if (socket->fd < 0)
        return 0;
    struct sv_address pinned = {.local.sun_family = AF_UNIX, .size = sizeof pinned.local};
    strcpy(pinned.local.sun_path, sv_link_to(place.file).path);
    return sv_connect_at_once(socket->fd, &pinned);
}

static long connect_unix(struct sv_call *call, const struct sv_socket *socket,
                         const struct sv_address *address)
{
    if (sv_unix_path(address))
        return connect_to_path(call, socket, sv_unix_path(address));
    if (address->any.sa_family == AF_UNIX && sv_has_duty(AC_SUPERVISE_ABSTRACT) &&
        !sv_is_own_name(socket->type, address)) {
        sv_report_abstract(address->local.sun_path, address->size - sizeof(sa_family_t));
        return -EPERM; /* as Landlock says */
    }
    return sv_connect_at_once(socket->fd, address);
}

/* In a container, a firewall rule leads 127.0.0.11 to Docker's resolver, whoever listens there. */
static bool may_be_own(const struct sv_endpoint *endpoint)
{
    const struct in6_addr dockers = sv_mapped(htonl(0x7F00000B));
    return sv_is_loopback(&endpoint->address) && endpoint->port != 0 &&
           !IN6_ARE_ADDR_EQUAL(&endpoint->address, &dockers);
}

static long connect_confined(const struct sv_socket *socket, const struct sv_address *address)
{
    struct sv_endpoint endpoint;
    if (socket->type != SOCK_STREAM)
        return -EACCES;
    if (address->any.sa_family == AF_UNSPEC) /* which disconnects */
        return sv_connect_at_once(socket->fd, address);
    if (address->any.sa_family != socket->family)
        return -EAFNOSUPPORT;
    if (!sv_endpoint_of(address, &endpoint))
        return -EINVAL;
    if (sv_is_wildcard(&endpoint.address))
        endpoint.address = sv_loopback_like(&endpoint.address);
    /* That option would put the handshake off until the first write, long after our check. */
    setsockopt(socket->fd, IPPROTO_TCP, FAST_OPEN_AT_CONNECT, &(int){0}, sizeof(int));

    bool is_loopback = sv_is_loopback(&endpoint.address);
    long owners = may_be_own(&endpoint) ? sv_listeners_at(&endpoint) : 0;
    if (owners < 0)
        return owners;
    if (owners == SV_OWN_LISTENER) {
        struct sv_address own = sv_address_for(socket->family, &endpoint);
        return sv_connect_at_once(socket->fd, &own);
    }
    if (sv_is_routed(&endpoint))
        return sv_connect_to_relay(socket, &endpoint);
    /* A program that waits for its own server to start has been refused nothing. */
    if (!is_loopback || owners)
        sv_report_endpoint(&endpoint);
    return is_loopback ? -ECONNREFUSED : -EACCES;
}

/* For `audit`, where the kernel does the judging: says what it is about to refuse. */
static void predict(struct sv_call *call, const struct sv_address *address)
{
    struct sv_endpoint endpoint;
    const struct sv_socket none = {.fd = -1};
    if (sv_unix_path(address))
        connect_to_path(call, &none, sv_unix_path(address));
    else if (sv_endpoint_of(address, &endpoint) && endpoint.port &&
             !sv_is_loopback(&endpoint.address) && !sv_is_wildcard(&endpoint.address))
        sv_report_endpoint(&endpoint);
}

/* A connect on a socket that we hold no copy of. */
static long connect_out_of_reach(struct sv_call *call, const struct sv_socket *socket,
                                 const struct sv_address *address)
{
    struct sv_endpoint endpoint;
    bool is_confined = sv_has_duty(AC_SUPERVISE_NETWORK) && sv_endpoint_of(address, &endpoint);
    /* Programs call connect again to learn whether the first call has finished. */
    if (is_confined || sv_has_duty(AC_SUPERVISE_UNIX))
        return sv_was_connected(socket->inode) ? -EISCONN : -EACCES;
    if (sv_has_duty(AC_SUPERVISE_AUDIT))
        predict(call, address);
    return SV_CONTINUE;
}

/* Turns the result of an attempt that did not block into what the caller's own would give. */
static long conclude(struct sv_call *call, const struct sv_socket *socket, long result)
{
    bool is_under_way = result == -EINPROGRESS || result == -EALREADY;
    if (result == -EISCONN && call->is_repeat)
        result = 0;
    if (result == 0 && socket->type != SOCK_DGRAM && socket->type != SOCK_RAW) {
        sv_note_connected(socket->fd);
        sv_release(socket);
    } else if (is_under_way) {
        sv_release_when_connected(socket);
    }
    bool would_block = is_under_way || (result == -EAGAIN && socket->family == AF_UNIX);
    return would_block && !(fcntl(socket->fd, F_GETFL) & O_NONBLOCK) ? SV_AGAIN : result;
}

/* A connect may continue only where Landlock judges Unix sockets too, from its ABI 9. Before that,
 * AC_SUPERVISE_UNIX is set, and the caller could swap in a socket and an address of any kind. */
long sv_connect(struct sv_call *call, int fd, uint64_t at, int size)
{
    struct sv_address address;
    SV_SOCKET(socket);
    long result = sv_read_address(call, at, size, &address);
    if (result < 0 || (result = sv_get_socket(call, fd, &address, &socket)) < 0)
        return sv_has_duty(AC_SUPERVISE_UNIX) ? result : SV_CONTINUE;
    if (socket.fd < 0)
        return connect_out_of_reach(call, &socket, &address);
    if (socket.family == AF_UNIX) {
        result = connect_unix(call, &socket, &address);
    } else if (sv_has_duty(AC_SUPERVISE_NETWORK) && socket.family != AF_NETLINK) {
        result = connect_confined(&socket, &address);
    } else {
        if (sv_has_duty(AC_SUPERVISE_AUDIT))
            predict(call, &address);
        result = sv_connect_at_once(socket.fd, &address);
    }
    return conclude(call, &socket, result);
}
