/* bind and listen.
 *
 * A bind may always continue. Landlock judges a socket's path, and from Linux 6.7 it refuses the
 * child every TCP bind. Before that, a racing bind can give a TCP socket any address, and a
 * link-local one even moves it off the loopback device. So listen checks the socket again. */
#include "supervisor.h"

#include <net/if.h>
#include <pthread.h>
#include <sys/prctl.h>

static bool is_confined(const struct sv_socket *socket)
{
    return sv_has_duty(AC_SUPERVISE_NETWORK) &&
           (socket->family == AF_INET || socket->family == AF_INET6);
}

/* With SO_REUSEPORT, the kernel would let the tree share a host's port and take its clients. */
static long check_port_is_free(const struct sv_address *address)
{
    struct sv_endpoint endpoint;
    if (!sv_endpoint_of(address, &endpoint) || endpoint.port == 0)
        return 0;
    long owners = sv_listeners_at(&endpoint);
    return owners < 0 ? owners : owners & SV_OTHER_LISTENER ? -EADDRINUSE : 0;
}

static long bind_to_loopback(const struct sv_socket *socket, const struct sv_address *address)
{
    struct sv_endpoint endpoint;
    if (address->any.sa_family != socket->family)
        return -EAFNOSUPPORT;
    if (!sv_endpoint_of(address, &endpoint))
        return -EINVAL;
    if (!sv_is_loopback(&endpoint.address) && !sv_is_wildcard(&endpoint.address))
        return -EADDRNOTAVAIL;
    struct sv_address plain = sv_address_for(socket->family, &endpoint);
    long result = check_port_is_free(&plain);
    return result < 0 ? result : sv_result(bind(socket->fd, &plain.any, plain.size));
}

/* Whether `path` is the place's own absolute path, with no symlink in it. */
static bool is_direct(const char *path, const struct sv_place *place)
{
    char folder[PATH_MAX];
    long size = sv_path_of(place->folder, folder);
    return size > 0 && !strncmp(path, folder, (size_t)size) && path[size] == '/' &&
           !strcmp(path + size + 1, place->name);
}

struct binding {
    int folder, socket;
    const struct sv_address *address;
    long result;
};

static void *confine_and_bind(void *argument)
{
    enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF, PATH_BENEATH = 1, MAKE_SOCKET = 1 << 9 };
    struct binding *binding = argument;
    const struct {
        uint64_t rights;
        int32_t folder;
    } rule = {MAKE_SOCKET, binding->folder};
    SV_OWNED ruleset = (int)RAW(CREATE_RULESET, &rule.rights, sizeof rule.rights, 0);
    long result = ruleset < 0 ? ruleset : RAW(ADD_RULE, ruleset, PATH_BENEATH, &rule, 0);
    if (result == 0 && (result = RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1)) == 0)
        result = RAW(RESTRICT_SELF, ruleset, 0);
    if (result == 0)
        result = sv_result(bind(binding->socket, &binding->address->any, binding->address->size));
    binding->result = result;
    return NULL;
}

/* The kernel looks the path up again, and another sandbox in the same folder could put a symlink
 * in it meanwhile. So a thread binds that Landlock keeps to the folder which we judged. That folder
 * may hold an exception, but then its path is pinned. */
static long bind_beneath(int folder, int socket, const struct sv_address *address)
{
    struct binding binding = {folder, socket, address, 0};
    pthread_t thread; /* it inherits the caller's ids from ours */
    int error = pthread_create(&thread, NULL, confine_and_bind, &binding);
    if (error == 0)
        pthread_join(thread, NULL);
    return error ? -error : binding.result;
}

static long bind_to_path(struct sv_call *call, const struct sv_socket *socket,
                         const struct sv_address *address)
{
    const char *path = sv_unix_path(address);
    SV_PLACE(place);
    if (sv_walk(call, AT_FDCWD, path, SV_ENTRY, &place) < 0 || place.folder < 0 ||
        place.is_redirected)
        return SV_CONTINUE;
    if (place.file >= 0)
        return -EADDRINUSE;
    if (sv_judge_entry(&place) < 0 || socket->fd < 0)
        return SV_CONTINUE;
    long result = sv_use_umask(call);
    if (result < 0)
        return result;
    if (is_direct(path, &place)) /* Programs read the address back, so we keep it if we can. */
        return bind_beneath(place.folder, socket->fd, address);
    struct sockaddr_un relative = {.sun_family = AF_UNIX};
    if (strlen(place.name) >= sizeof relative.sun_path)
        return -ENAMETOOLONG;
    memcpy(relative.sun_path, place.name, strlen(place.name));
    if (fchdir(place.folder) < 0) /* there is no bindat */
        return -errno;
    return sv_result(bind(socket->fd, (struct sockaddr *)&relative, sizeof relative));
}

long sv_bind(struct sv_call *call, int fd, uint64_t at, int size)
{
    struct sv_address address;
    SV_SOCKET(socket);
    if (sv_read_address(call, at, size, &address) < 0 ||
        sv_get_socket(call, fd, &address, &socket) < 0)
        return SV_CONTINUE;
    /* A program may find a free port with one socket, close that, and bind another to the port. */
    struct sv_endpoint endpoint;
    if (sv_endpoint_of(&address, &endpoint) ? endpoint.port != 0 : address.any.sa_family == AF_UNIX)
        sv_release_closed(0);
    if (socket.fd >= 0 && is_confined(&socket))
        return bind_to_loopback(&socket, &address);
    return sv_unix_path(&address) ? bind_to_path(call, &socket, &address) : SV_CONTINUE;
}

static long check_listener(int fd)
{
    char device[IF_NAMESIZE] = "";
    socklen_t size = sizeof device;
    struct sv_address address;
    if (getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &size) < 0 || strcmp(device, "lo"))
        return -EACCES;
    long result = sv_address_of(fd, &address);
    return result < 0 ? result : check_port_is_free(&address);
}

static bool is_listening(int fd)
{
    int value = 0;
    socklen_t size = sizeof value;
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &value, &size) == 0 && value;
}

long sv_listen(struct sv_call *call, int fd, int backlog)
{
    SV_SOCKET(socket);
    long result = sv_get_socket(call, fd, NULL, &socket);
    if (result < 0 || socket.fd < 0) {
        if (!sv_has_duty(AC_SUPERVISE_TCP_PORTS))
            return SV_CONTINUE;
        /* Servers do call listen twice. The backlog then stays as it was. */
        return result < 0 ? result : sv_is_own_listener(socket.inode) ? 0 : -EACCES;
    }
    if (is_listening(socket.fd)) /* such as one that the host handed in */
        return sv_result(listen(socket.fd, backlog));
    if ((result = sv_note_listener(&socket)) < 0)
        return result;
    /* Before, so that a bad socket never listens. After, since only then is its address fixed. */
    if (is_confined(&socket) && (result = check_listener(socket.fd)) < 0)
        return result;
    if (listen(socket.fd, backlog) < 0)
        return -errno;
    if (is_confined(&socket) && (result = check_listener(socket.fd)) < 0) {
        shutdown(socket.fd, SHUT_RDWR);
        return result;
    }
    sv_release(&socket);
    return 0;
}
