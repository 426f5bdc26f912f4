/* Descriptors over a Unix socket. The child and the keeper use this too, so the
 * rules of child.c apply. */
#include "native.h"

#include <sys/socket.h>

/* The kernel's own layouts: musl's have padding that only its wrappers clear. */
struct message {
    void *name;
    int name_size;
    struct iovec *vector;
    size_t vector_count;
    void *control;
    size_t control_size;
    unsigned flags;
};

struct rights {
    size_t size;
    int level, type;
    int fds[AC_CALL_CAPACITY];
};

uint64_t ac_lane_cookie(int fd)
{
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    return RAW(SYS_getsockopt, fd, SOL_SOCKET, AC_SO_COOKIE, &cookie, &size) < 0 ? 0 : cookie;
}

long ac_send_rights(int socket, const void *data, size_t size, const int *fds, size_t count)
{
    if (count > AC_CALL_CAPACITY)
        return -EINVAL;
    struct rights rights;
    rights.size = offsetof(struct rights, fds) + count * sizeof(int);
    rights.level = SOL_SOCKET;
    rights.type = SCM_RIGHTS;
    for (size_t i = 0; i < count; i++)
        rights.fds[i] = fds[i];
    struct iovec vector = {(void *)data, size};
    struct message message = {0, 0, &vector, 1, &rights, count ? rights.size : 0, 0};
    return RAW(SYS_sendmsg, socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* `*count` is the room in `fds`, and becomes the number received. */
long ac_receive_rights(int socket, void *data, size_t size, int *fds, size_t *count)
{
    const size_t header = offsetof(struct rights, fds);
    struct rights rights;
    struct iovec vector = {data, size};
    struct message message = {0, 0, &vector, 1, &rights, header + *count * sizeof(int), 0};
    long result = RAW(SYS_recvmsg, socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    *count = 0;
    if (result >= 0 && message.control_size > header && rights.type == SCM_RIGHTS)
        *count = (rights.size - header) / sizeof(int);
    for (size_t i = 0; i < *count; i++)
        fds[i] = rights.fds[i];
    return result;
}
