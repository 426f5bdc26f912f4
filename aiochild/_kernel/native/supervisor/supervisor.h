/* The supervisor: a thread of the keeper that answers the system calls which the sandbox's
 * filter hands over, because Landlock cannot judge them.
 *
 * The caller is hostile, and its other threads run while it waits. They can rewrite its memory,
 * swap its descriptors and rename its files. So every handler keeps three rules:
 *
 * 1. Copy each argument once, pin the file or hold the socket, judge that, and act on that.
 * 2. Answer SV_CONTINUE only if the kernel would still refuse whatever the arguments became.
 * 3. Act with the caller's ids and capabilities. Only SV_INSPECTING lends more.
 *
 * One thread serves one call at a time, so a handler must not block: it answers SV_AGAIN.
 * A function that returns a long gives -errno on failure. */
#ifndef AIOCHILD_SUPERVISOR_H
#define AIOCHILD_SUPERVISOR_H

#include "keeper/keeper.h"

#include <limits.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* What a handler may answer, besides the call's own result. */
enum {
    SV_CONTINUE = -5000, /* the kernel carries the call out */
    SV_AGAIN = -5001,    /* the call would block: run the handler again soon */
    SV_ANSWERED = -5002  /* the handler has replied already */
};

/* Turns libc's -1 and errno into -errno. */
static inline long sv_result(long result)
{
    return result < 0 ? -errno : result;
}

static inline void sv_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Declares a descriptor that is closed at the end of its block. */
#define SV_OWNED __attribute__((cleanup(sv_close))) int

/* Takes a descriptor out of the variable that owns it. */
static inline int sv_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* A path that leads to the very file behind one of our descriptors, even an O_PATH one. */
struct sv_link {
    char path[AC_FD_PATH_SIZE];
};

static inline struct sv_link sv_link_to(int fd)
{
    struct sv_link link;
    ac_fd_path(link.path, fd);
    return link;
}

/* ---- status.c: /proc/PID/status ---- */

enum { SV_REAL, SV_EFFECTIVE, SV_SAVED, SV_FILES, SV_ID_KINDS };

struct sv_status {
    int process, threads;
    uint32_t uids[SV_ID_KINDS], gids[SV_ID_KINDS], umask;
    uint64_t capabilities; /* the effective ones */
    uint64_t pending, pending_for_process, blocked;
    const char *groups; /* numbers up to a newline; good until the next status is read */
};

bool sv_parse_status(const char *text, struct sv_status *status);
long sv_read_status(int folder, const char *path, struct sv_status *status);

/* ---- serve.c: receiving calls and replying ---- */

struct sv_call {
    uint64_t id;
    int thread, number;
    uint64_t arguments[6];
    int proc;                /* /proc/TID, which cannot come to mean another thread */
    int memory;              /* /proc/TID/mem once it is needed, else -1 */
    struct sv_status status; /* use sv_status_of */
    bool is_repeat;          /* the handler has answered SV_AGAIN before */
    int kept;                /* a descriptor that the handler keeps for its next run, or -1 */
};

void sv_serve(int listener);
bool sv_is_waiting(const struct sv_call *call);
void sv_reply(const struct sv_call *call, long result);
long sv_reply_with_descriptor(const struct sv_call *call, int fd, bool close_on_exec);

/* ---- calls.c: from a call's number to its handler ---- */

/* Calls that are too new for some libcs' headers. */
enum {
    SV_SYS_FCHMODAT2 = 452,
    SV_SYS_SETXATTRAT = 463,
    SV_SYS_REMOVEXATTRAT = 466,
    SV_SYS_FILE_SETATTR = 469
};

long sv_handle(struct sv_call *call);

/* ---- caller.c: the calling thread's memory and descriptors ---- */

long sv_open_caller(struct sv_call *call);
void sv_close_caller(struct sv_call *call);
const struct sv_status *sv_status_of(struct sv_call *call);
long sv_read(struct sv_call *call, uint64_t address, void *copy, size_t size);
long sv_read_string(struct sv_call *call, uint64_t address, char *copy, size_t capacity);
long sv_pin_descriptor(struct sv_call *call, int fd);
int sv_borrow(struct sv_call *call, int fd);
long sv_descriptor_field(int thread, int fd, const char *key);

/* ---- identity.c: acting as the caller ---- */

long sv_identity_begin(void);
long sv_become_caller(struct sv_call *call);
long sv_use_umask(struct sv_call *call);
int sv_raise_capabilities(void);
void sv_lower_capabilities(int *unused);

/* To the end of the block, the thread may search any folder and read any process, if the keeper
 * may. It must only look. */
#define SV_INSPECTING \
    __attribute__((cleanup(sv_lower_capabilities), unused)) int inspecting = sv_raise_capabilities()

/* ---- members.c: the processes of the tree ---- */

typedef void sv_descriptor_visitor(int pid, int fd, const struct stat *file, void *context);

bool sv_is_member(int pid);
void sv_each_descriptor_of(int pid, sv_descriptor_visitor *visit, void *context);
void sv_each_descriptor(sv_descriptor_visitor *visit, void *context);

/* ---- paths.c: what a caller's path means ---- */

/* A path as a system call gives it. `flags` may have AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH and
 * these two. */
struct sv_path {
    int at;
    uint64_t address;
    int flags;
};

enum {
    SV_ENTRY = 1 << 29,     /* it names a folder's entry: even "link/" is not followed */
    SV_DESCRIPTOR = 1 << 30 /* there is no path: `at` is the file */
};

/* Where a path led. Both descriptors are O_PATH ones. */
struct sv_place {
    int file;                /* -1 if there is no such entry yet */
    struct stat status;      /* of the file */
    int folder;              /* -1 if the path named no entry, as "." and "/dev/stdin" do */
    char name[NAME_MAX + 2]; /* the entry, with a final slash if the path had one */
    bool is_redirected;      /* from /dev/shm to the tree's own folder */
};

void sv_leave(struct sv_place *place);

#define SV_PLACE(name) \
    __attribute__((cleanup(sv_leave))) struct sv_place name = {.file = -1, .folder = -1}

long sv_find(struct sv_call *call, struct sv_path path, struct sv_place *place);
long sv_walk(struct sv_call *call, int at, const char *text, int flags, struct sv_place *place);
long sv_path_of(int fd, char path[PATH_MAX]);
long sv_open_parent(const struct sv_place *place, char name[NAME_MAX + 2]);
int sv_process_behind(int fd);

/* ---- policy.c: what the sandbox allows ---- */

enum {
    SV_READ = 1,
    SV_WRITE = 2,  /* contents, entries and metadata */
    SV_SERVED = 4, /* with SV_WRITE: Landlock grants no writing here, so we must do it */
    SV_USE = 8,    /* a device or a stream: it may be opened for writing, and not changed */
    SV_PINNED = 16, /* it leads to a read-only or hidden path, so it may not move or go */
    SV_HIDDEN = 32  /* it lies at or beneath a hidden path, and is not listed itself */
};

struct sv_policy {
    uint32_t duties;   /* AC_SUPERVISE_... */
    int root;          /* the child's "/" */
    int shared_memory; /* the tree's own folder for /dev/shm, or -1 */
    int channel;       /* to the host */
};

extern struct sv_policy sv_policy;

static inline bool sv_has_duty(uint32_t duty)
{
    return (sv_policy.duties & duty) != 0;
}

long sv_add_path(int kind, const char *path);
void sv_add_streams(int pid);
bool sv_is_shared_memory(int folder, const char *name);
int sv_rights(const struct sv_place *place);

/* ---- reports.c: messages to the host ---- */

/* An IP address and a port. IPv4 addresses are mapped into IPv6. */
struct sv_endpoint {
    struct in6_addr address;
    uint16_t port;
};

void sv_report_file(int kind, const struct sv_place *place);
void sv_report_endpoint(const struct sv_endpoint *endpoint);
void sv_report_abstract(const char *name, size_t size);
long sv_pass_connection(const struct sv_endpoint *endpoint, int fd);

/* ---- metadata.c ---- */

enum sv_time_format { SV_SECONDS, SV_MICROSECONDS, SV_NANOSECONDS };

/* An extended attribute's value, as the kernel's struct xattr_args. */
struct sv_attribute {
    uint64_t value; /* an address */
    uint32_t size, flags;
};

long sv_chmod(struct sv_call *call, struct sv_path path, mode_t mode);
long sv_chown(struct sv_call *call, struct sv_path path, uid_t user, gid_t group);
long sv_set_times(struct sv_call *call, struct sv_path path, uint64_t times, enum sv_time_format);
long sv_set_attribute(struct sv_call *call, struct sv_path path, uint64_t name,
                      struct sv_attribute attribute);
long sv_remove_attribute(struct sv_call *call, struct sv_path path, uint64_t name);
long sv_set_file_attributes(struct sv_call *call, struct sv_path path, uint64_t at, uint64_t size);
long sv_set_file_flags(struct sv_call *call, struct sv_path path, size_t size);

/* ---- opening.c ---- */

long sv_open(struct sv_call *call, struct sv_path path, int flags, mode_t mode);
long sv_truncate(struct sv_call *call, struct sv_path path, off_t size);
long sv_execute(struct sv_call *call, struct sv_path path);

/* ---- entries.c ---- */

long sv_judge_entry(const struct sv_place *place);
long sv_make_folder(struct sv_call *call, struct sv_path path, mode_t mode);
long sv_make_node(struct sv_call *call, struct sv_path path, mode_t mode);
long sv_make_symlink(struct sv_call *call, uint64_t target, struct sv_path path);
long sv_make_link(struct sv_call *call, struct sv_path from, struct sv_path to);
long sv_remove(struct sv_call *call, struct sv_path path, int flags);
long sv_rename(struct sv_call *call, struct sv_path from, struct sv_path to, unsigned flags);

/* ---- terminals.c ---- */

bool sv_is_own_terminal(struct sv_call *call, const struct sv_place *place);
long sv_find_controlling_terminal(struct sv_call *call, struct sv_place *place);
long sv_open_terminal_peer(struct sv_call *call, int master, int flags);

/* ---- sockets.c: making sockets, and holding copies of them ---- */

/* One of the caller's sockets. */
struct sv_socket {
    int fd; /* ours, or -1 if we cannot reach the socket */
    ino_t inode;
    int family, type;
};

static inline void sv_put_socket(struct sv_socket *socket)
{
    sv_close(&socket->fd);
}

#define SV_SOCKET(name) __attribute__((cleanup(sv_put_socket))) struct sv_socket name = {.fd = -1}

struct sv_address;

long sv_sockets_begin(void);
int sv_connecting_set(void);
long sv_make_socket(struct sv_call *call, int family, int type, int protocol);
long sv_get_socket(struct sv_call *call, int fd, const struct sv_address *address,
                   struct sv_socket *socket);
void sv_release(const struct sv_socket *socket);
void sv_release_when_connected(const struct sv_socket *socket);
void sv_release_connected(void (*before)(void));
bool sv_holds_sockets(void);
void sv_release_closed(int misses_allowed);

/* ---- owners.c: which sockets are the tree's ---- */

long sv_owners_begin(void);
long sv_note_listener(const struct sv_socket *socket);
void sv_note_connected(int fd);
bool sv_is_own_listener(ino_t inode);
bool sv_was_connected(ino_t inode);
bool sv_is_own_name(int type, const struct sv_address *address);

/* ---- listeners.c: who listens on a TCP port ---- */

enum { SV_OWN_LISTENER = 1, SV_OTHER_LISTENER = 2 };

bool sv_parse_listener(const char *line, struct sv_endpoint *endpoint, ino_t *inode);
long sv_listeners_at(const struct sv_endpoint *endpoint);

/* ---- addresses.c ---- */

/* Our copy of a caller's address. A Unix path in it always ends with a NUL. */
struct sv_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        char bytes[sizeof(struct sockaddr_storage) + 1];
    };
    socklen_t size;
};

long sv_read_address(struct sv_call *call, uint64_t at, int size, struct sv_address *address);
long sv_address_of(int fd, struct sv_address *address);
const char *sv_unix_path(const struct sv_address *address);
bool sv_endpoint_of(const struct sv_address *address, struct sv_endpoint *endpoint);
struct sv_address sv_address_for(int family, const struct sv_endpoint *endpoint);
struct in6_addr sv_mapped(in_addr_t address);
struct in6_addr sv_loopback_like(const struct in6_addr *address);
bool sv_is_loopback(const struct in6_addr *address);
bool sv_is_wildcard(const struct in6_addr *address);

/* ---- binding.c, connecting.c and relay.c ---- */

long sv_bind(struct sv_call *call, int fd, uint64_t address, int size);
long sv_listen(struct sv_call *call, int fd, int backlog);
long sv_connect(struct sv_call *call, int fd, uint64_t address, int size);
long sv_connect_at_once(int fd, const struct sv_address *address);
void sv_use_routes(struct ac_block *block);
bool sv_is_routed(const struct sv_endpoint *endpoint);
long sv_connect_to_relay(const struct sv_socket *socket, const struct sv_endpoint *endpoint);

/* ---- signals.c ---- */

long sv_kill(struct sv_call *call, int target, int signal);
long sv_judge_target(int pid);
long sv_judge_owner(int owner);
long sv_join_group(struct sv_call *call, int pid, int group);
long sv_signal_pidfd(struct sv_call *call, int fd, int signal, uint64_t info, unsigned flags);

#endif
