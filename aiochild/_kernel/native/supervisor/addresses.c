/* Socket addresses, as callers give them and as we compare them. */
#include "supervisor.h"

long sv_read_address(struct sv_call *call, uint64_t at, int size, struct sv_address *address)
{
    memset(address, 0, sizeof *address);
    if (size < (int)sizeof(sa_family_t) || size > (int)sizeof(struct sockaddr_storage))
        return -EINVAL;
    address->size = (socklen_t)size;
    long result = sv_read(call, at, address->bytes, address->size);
    if (result == 0 && address->any.sa_family == AF_UNIX && address->size > sizeof address->local)
        return -EINVAL;
    return result;
}

/* The address that one of our sockets is bound to. */
long sv_address_of(int fd, struct sv_address *address)
{
    memset(address, 0, sizeof *address);
    address->size = sizeof(struct sockaddr_storage);
    return sv_result(getsockname(fd, &address->any, &address->size));
}

/* NULL unless the address is that of a Unix socket with a path. */
const char *sv_unix_path(const struct sv_address *address)
{
    const char *path = address->bytes + offsetof(struct sockaddr_un, sun_path);
    return address->any.sa_family == AF_UNIX && path[0] ? path : NULL;
}

struct in6_addr sv_mapped(in_addr_t address)
{
    struct in6_addr mapped = {.s6_addr = {[10] = 0xFF, [11] = 0xFF}};
    memcpy(mapped.s6_addr + 12, &address, sizeof address);
    return mapped;
}

/* False unless the address is a whole IP address. */
bool sv_endpoint_of(const struct sv_address *address, struct sv_endpoint *endpoint)
{
    enum { WITHOUT_SCOPE = offsetof(struct sockaddr_in6, sin6_scope_id) };
    if (address->any.sa_family == AF_INET && address->size >= sizeof address->v4)
        endpoint->address = sv_mapped(address->v4.sin_addr.s_addr);
    else if (address->any.sa_family == AF_INET6 && address->size >= WITHOUT_SCOPE)
        endpoint->address = address->v6.sin6_addr;
    else
        return false;
    endpoint->port = ntohs(address->v4.sin_port); /* it has the same place in both */
    return true;
}

/* The address has no scope and no flow label, whatever the caller's had. */
struct sv_address sv_address_for(int family, const struct sv_endpoint *endpoint)
{
    struct sv_address address;
    memset(&address, 0, sizeof address);
    address.any.sa_family = (sa_family_t)family;
    address.v4.sin_port = htons(endpoint->port);
    address.size = family == AF_INET ? sizeof address.v4 : sizeof address.v6;
    if (family == AF_INET)
        memcpy(&address.v4.sin_addr, endpoint->address.s6_addr + 12, sizeof address.v4.sin_addr);
    else
        address.v6.sin6_addr = endpoint->address;
    return address;
}

/* 127.0.0.1 for an IPv4 address, and else ::1. */
struct in6_addr sv_loopback_like(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? sv_mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
}

bool sv_is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? address->s6_addr[12] == 127
                                         : IN6_IS_ADDR_LOOPBACK(address);
}

bool sv_is_wildcard(const struct in6_addr *address)
{
    const struct in6_addr any_v4 = sv_mapped(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(address) || IN6_ARE_ADDR_EQUAL(address, &any_v4);
}
