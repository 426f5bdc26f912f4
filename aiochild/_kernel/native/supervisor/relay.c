/* Leads the connections that a `network` list may allow to the relay, in the host.
 *
 * The caller's socket is connected to a listener that exists for this one connection, and the
 * accepted end goes to the host with the address that the caller asked for. So the relay has no
 * port that others could reach, and the caller's socket keeps its options. */
#include "supervisor.h"

#include <poll.h>

static struct ac_block *plan;

void sv_use_routes(struct ac_block *block)
{
    plan = block;
}

static bool matches(const struct ac_route *route, const struct sv_endpoint *endpoint)
{
    for (unsigned bit = 0; bit < route->prefix_bits; bit++)
        if ((route->network[bit / 8] ^ endpoint->address.s6_addr[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return route->port == 0 || route->port == endpoint->port;
}

bool sv_is_routed(const struct sv_endpoint *endpoint)
{
    AC_EACH(const struct ac_route, route, plan, AC_RECORD_ROUTE)
        if (matches(route, endpoint))
            return true;
    return false;
}

/* Accepts the connection that comes from `client`, and drops any that a stranger slips in. */
static long accept_from(int listener, int client)
{
    enum { LONGEST_WAIT_MS = 3000, MOST_STRANGERS = 16 }; /* the handshake takes microseconds */
    struct sv_address expected, peer;
    struct pollfd arrival = {listener, POLLIN, 0};
    sv_address_of(client, &expected);
    for (int i = 0; i < MOST_STRANGERS && poll(&arrival, 1, LONGEST_WAIT_MS) > 0; i++) {
        peer.size = sizeof(struct sockaddr_storage);
        SV_OWNED accepted = accept4(listener, &peer.any, &peer.size, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (accepted >= 0 && peer.size == expected.size && !memcmp(&peer, &expected, peer.size))
            return sv_take(&accepted);
    }
    return -ETIMEDOUT;
}

long sv_connect_to_relay(const struct sv_socket *client, const struct sv_endpoint *endpoint)
{
    struct sv_endpoint here = {sv_loopback_like(&endpoint->address), 0};
    struct sv_address address = sv_address_for(client->family, &here);
    SV_OWNED listener = socket(client->family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || bind(listener, &address.any, address.size) < 0 || listen(listener, 16) < 0)
        return -errno;
    long result = sv_address_of(listener, &address);
    if (result == 0)
        result = sv_connect_at_once(client->fd, &address);
    if (result < 0 && result != -EINPROGRESS)
        return result;
    SV_OWNED accepted = (int)accept_from(listener, client->fd);
    if (accepted >= 0 && sv_pass_connection(endpoint, accepted) == 0)
        return result == 0 ? 0 : sv_connect_at_once(client->fd, &address);
    /* The socket must not go on trying a port that is about to be free for anyone. */
    const struct sv_address nowhere = {.any.sa_family = AF_UNSPEC, .size = sizeof nowhere.any};
    sv_connect_at_once(client->fd, &nowhere);
    return accepted < 0 ? accepted : -ENETUNREACH;
}
