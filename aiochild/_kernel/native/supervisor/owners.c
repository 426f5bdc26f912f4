/* Remembers which listening and connected sockets are the tree's, without keeping them open.
 *
 * An epoll set does just that: it holds no reference to a file, and forgets the file at its last
 * close. We never wait on these sets. /proc lists the inodes in them. */
#include "supervisor.h"

#include <sys/epoll.h>

enum { MOST_NAMES = 1024 };

/* The abstract address of one of the tree's listeners. Each type of socket has its own names. */
struct name {
    ino_t inode;
    int type;
    struct sv_address address;
};

static int listening = -1, connected = -1;
static struct name names[MOST_NAMES];
static int name_count;

long sv_owners_begin(void)
{
    listening = (int)sv_result(epoll_create1(EPOLL_CLOEXEC));
    connected = (int)sv_result(epoll_create1(EPOLL_CLOEXEC));
    return listening < 0 ? listening : connected;
}

static long add(int set, int fd)
{
    struct epoll_event nothing = {.events = EPOLLONESHOT};
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &nothing) == 0 || errno == EEXIST ? 0 : -errno;
}

static bool has(int set, ino_t inode)
{
    char path[48], wanted[32], line[256];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", set);
    snprintf(wanted, sizeof wanted, " ino:%llx ", (unsigned long long)inode);
    SV_INSPECTING;
    FILE *entries = fopen(path, "re");
    bool is_found = false;
    while (entries && !is_found && fgets(line, sizeof line, entries))
        is_found = strstr(line, wanted);
    if (entries)
        fclose(entries);
    return is_found;
}

bool sv_is_own_listener(ino_t inode)
{
    return has(listening, inode);
}

void sv_note_connected(int fd)
{
    add(connected, fd);
}

bool sv_was_connected(ino_t inode)
{
    return has(connected, inode);
}

static void forget_closed_names(void)
{
    for (int i = name_count; i--;)
        if (!sv_is_own_listener(names[i].inode))
            names[i] = names[--name_count];
}

long sv_note_listener(const struct sv_socket *socket)
{
    struct name name = {.inode = socket->inode, .type = socket->type};
    struct stat status; /* of the socket in hand, in case the caller swapped its descriptor */
    long result = add(listening, socket->fd);
    if (result < 0 || socket->family != AF_UNIX || fstat(socket->fd, &status) < 0 ||
        sv_address_of(socket->fd, &name.address) < 0 || sv_unix_path(&name.address))
        return result;
    name.inode = status.st_ino;
    if (name_count == MOST_NAMES)
        forget_closed_names();
    if (name_count == MOST_NAMES)
        return -ENOBUFS;
    names[name_count++] = name;
    return 0;
}

/* A Unix socket keeps its name until it is closed, so nobody else can have it until then. */
bool sv_is_own_name(int type, const struct sv_address *address)
{
    for (int i = name_count; i--;)
        if (names[i].type == type && names[i].address.size == address->size &&
            !memcmp(names[i].address.bytes, address->bytes, address->size) &&
            sv_is_own_listener(names[i].inode))
            return true;
    return false;
}
