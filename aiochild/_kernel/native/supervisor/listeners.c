/* Asks the kernel who listens on a TCP port. sock_diag answers quickly, but it is a module that
 * may not be loaded. /proc/net/tcp is always there, and takes a millisecond or more. */
#include "supervisor.h"

#include <arpa/inet.h>

/* From <linux/netlink.h> and <linux/inet_diag.h>, which musl lacks. */
enum { NETLINK_DIAGNOSIS = 4, BY_FAMILY = 20, DUMP_REQUEST = 0x301, DONE = 3, LISTENING = 10 };

struct header {
    uint32_t size;
    uint16_t type, flags;
    uint32_t sequence, sender;
};

struct socket_id {
    uint16_t port, peer_port;
    uint32_t address[4], peer_address[4], device, cookie[2];
};

struct request {
    struct header header;
    uint8_t family, protocol, extensions, padding;
    uint32_t states;
    struct socket_id id;
};

struct entry {
    struct header header;
    uint8_t family, state, timer, retransmissions;
    struct socket_id id;
    uint32_t expiry, received, unsent, uid, inode;
};

/* Whether a connection for one address could reach a listener on the other. [::] takes IPv4 too,
 * unless an option says otherwise: we count it in, which errs towards refusing. */
static bool overlap(const struct in6_addr *one, const struct in6_addr *other)
{
    if (IN6_IS_ADDR_UNSPECIFIED(one) || IN6_IS_ADDR_UNSPECIFIED(other))
        return true;
    if (IN6_IS_ADDR_V4MAPPED(one) != IN6_IS_ADDR_V4MAPPED(other))
        return false;
    return sv_is_wildcard(one) || sv_is_wildcard(other) || IN6_ARE_ADDR_EQUAL(one, other);
}

static int classify(const struct sv_endpoint *wanted, const struct sv_endpoint *found, ino_t inode)
{
    if (found->port != wanted->port || !overlap(&found->address, &wanted->address))
        return 0;
    return sv_is_own_listener(inode) ? SV_OWN_LISTENER : SV_OTHER_LISTENER;
}

static struct in6_addr address_from(bool is_v4, const uint32_t words[4])
{
    struct in6_addr address;
    memcpy(&address, words, sizeof address);
    return is_v4 ? sv_mapped(words[0]) : address;
}

static long ask_sock_diag(int family, const struct sv_endpoint *wanted)
{
    static char replies[32768];
    struct request request = {
        .header = {.size = sizeof request, .type = BY_FAMILY, .flags = DUMP_REQUEST},
        .family = (uint8_t)family,
        .protocol = IPPROTO_TCP,
        .states = 1 << LISTENING,
        .id.port = htons(wanted->port),
    };
    SV_OWNED fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_DIAGNOSIS);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0)
        return -errno;
    for (long owners = 0;;) {
        ssize_t size = recv(fd, replies, sizeof replies, MSG_DONTWAIT);
        if (size <= 0)
            return -EIO;
        struct entry entry;
        for (ssize_t at = 0; at < size; at += (entry.header.size + 3) & ~3u) {
            size_t left = (size_t)(size - at);
            memset(&entry, 0, sizeof entry);
            memcpy(&entry, replies + at, left < sizeof entry ? left : sizeof entry);
            if (entry.header.type == DONE) /* a status follows, where an entry has its family */
                return entry.family || entry.state ? -EIO : owners;
            if (entry.header.type != BY_FAMILY || entry.header.size < sizeof entry)
                return -EIO;
            struct sv_endpoint found = {address_from(family == AF_INET, entry.id.address),
                                        ntohs(entry.id.port)};
            owners |= classify(wanted, &found, entry.inode);
        }
    }
}

/* A line of /proc/net/tcp or tcp6. False unless it describes a listener. */
bool sv_parse_listener(const char *line, struct sv_endpoint *endpoint, ino_t *inode)
{
    char digits[33];
    unsigned port, state;
    unsigned long long number;
    uint32_t words[4] = {0}; /* each is printed as the CPU reads it */
    if (sscanf(line, "%*s %32[0-9A-F]:%4X %*s %2X %*s %*s %*s %*s %*s %20llu", digits, &port,
               &state, &number) != 4 ||
        state != LISTENING)
        return false;
    int count = sscanf(digits, "%8X%8X%8X%8X", &words[0], &words[1], &words[2], &words[3]);
    *endpoint = (struct sv_endpoint){address_from(count == 1, words), (uint16_t)port};
    *inode = (ino_t)number;
    return true;
}

static long read_proc_net(int family, const struct sv_endpoint *wanted)
{
    char line[256];
    FILE *table = fopen(family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "re");
    if (!table) /* ENOENT: the kernel has no IPv6 */
        return family == AF_INET6 && errno == ENOENT ? 0 : -errno;
    bool has_heading = fgets(line, sizeof line, table);
    long owners = 0;
    struct sv_endpoint found;
    ino_t inode;
    /* The listeners come first. */
    while (fgets(line, sizeof line, table) && sv_parse_listener(line, &found, &inode))
        owners |= classify(wanted, &found, inode);
    fclose(table);
    return has_heading ? owners : -EIO;
}

static long listeners_of_family(int family, const struct sv_endpoint *endpoint)
{
    static bool lacks_sock_diag; /* each attempt has the kernel run modprobe */
    long owners = lacks_sock_diag ? -ENOENT : ask_sock_diag(family, endpoint);
    lacks_sock_diag = owners < 0;
    return owners < 0 ? read_proc_net(family, endpoint) : owners;
}

/* Whose listeners a connection to `endpoint` could reach: SV_OWN_LISTENER, SV_OTHER_LISTENER,
 * both or neither. */
long sv_listeners_at(const struct sv_endpoint *endpoint)
{
    long v4 = listeners_of_family(AF_INET, endpoint), v6 = listeners_of_family(AF_INET6, endpoint);
    return v4 < 0 ? v4 : v6 < 0 ? v6 : v4 | v6;
}
