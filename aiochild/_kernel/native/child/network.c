/* Sets up the child's new network namespace for a `network` list, by the records that
 * _kernel/sandbox/network.py makes. The rules of child.c apply. */
#include "native.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

/* The layout that every request shares: a struct nlmsghdr, and then the address family. */
enum { NETLINK_HEADER_SIZE = 16 };

/* A machine may have IPv6 turned off, in which case the child does without it too. */
static long unless_ipv6(int family, long result)
{
    return family == AF_INET6 ? 0 : result;
}

static long ask_kernel(const char *request)
{
    enum { ROUTING = 0 };
    struct {
        char header[NETLINK_HEADER_SIZE];
        int32_t result;
    } answer;
    long fd = RAW(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, ROUTING);
    if (fd < 0)
        return fd;
    long result = RAW(SYS_write, fd, request, ac_body_size(request));
    if (result >= 0)
        result = RAW(SYS_read, fd, &answer, sizeof answer);
    RAW(SYS_close, fd);
    return result < 0 ? result : answer.result;
}

static long attach_filter(long fd, const struct ac_socket *wanted)
{
    enum { INSTRUCTION_SIZE = 8 };
    struct {
        uint16_t count;
        const void *instructions;
    } filter = {(uint16_t)((ac_body_size(wanted) - sizeof *wanted) / INSTRUCTION_SIZE), wanted + 1};
    if (!filter.count)
        return 0;
    return RAW(SYS_setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

static long bind_anywhere(long fd, const struct ac_socket *wanted)
{
    const int on = 1; /* IPv6 lets only a socket with this option have an address of no interface */
    long result = RAW(SYS_setsockopt, fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof on);
    return result < 0 ? result : RAW(SYS_bind, fd, wanted->address, wanted->address_size);
}

static long send_socket(int channel, const struct ac_socket *wanted)
{
    const int type = wanted->type | SOCK_NONBLOCK | SOCK_CLOEXEC;
    const int fd = (int)RAW(SYS_socket, wanted->family, type, wanted->protocol);
    if (fd < 0)
        return unless_ipv6(wanted->family, fd);
    long result = attach_filter(fd, wanted);
    if (result == 0 && wanted->address_size)
        result = bind_anywhere(fd, wanted);
    if (result == 0 && wanted->type == SOCK_STREAM)
        result = RAW(SYS_listen, fd, 4096);
    if (result == 0) {
        struct pollfd room = {channel, POLLOUT, 0};
        RAW(SYS_ppoll, &room, 1, 0, 0, 0);
        result = ac_send_rights(channel, &wanted->type, sizeof wanted->type, &fd, 1);
    } else {
        result = unless_ipv6(wanted->family, result);
    }
    RAW(SYS_close, fd);
    return result;
}

/* Does nothing for a plan that has no list. */
void ac_lead_to_relay(struct ac_block *block)
{
    AC_EACH(const char, request, block, AC_RECORD_NETLINK) {
        long result = unless_ipv6(request[NETLINK_HEADER_SIZE], ask_kernel(request));
        ac_check(block, AC_STEP_NETLINK, result, 0);
    }
    AC_EACH(const struct ac_socket, wanted, block, AC_RECORD_SOCKET)
        ac_check(block, AC_STEP_SOCKET, send_socket(ac_handed(block, AC_FD_TO_RELAY), wanted), 0);
}
