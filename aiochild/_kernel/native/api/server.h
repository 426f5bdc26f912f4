/* The fork server.
 *
 * A call is one byte on a client's socket, with descriptors attached: the channel for
 * the messages of keeper.h, the data socket, perhaps the caller's directory, and the sources
 * of the plan's moves in order. Only the child reads the data socket. It carries a
 * struct ac_call, the plan, and then messages that only Python reads. */

enum { AC_CALL = 0x40, AC_CALL_LEADS_GROUP = 0x1, AC_CALL_BY_VALUE = 0x2 };
enum { AC_CALL_CAPACITY = 253 }; /* the kernel's SCM_MAX_FD */

struct ac_call {
    uint32_t has_directory, wants_pidfd;
    int32_t group; /* the caller's, for a child that makes none of its own */
};

/* A turn gives one of these, or a descriptor from ac_server_watch that can be read.
 * After a fork, the server calls ac_server_forked, and the child ac_worker_receive. */
enum { AC_TURN_DONE = -1, AC_TURN_END = -2, AC_TURN_FORK = -3, AC_TURN_FORK_BY_VALUE = -4 };

int ac_server_open(int control, int owner);
int ac_server_watch(int fd);
int ac_server_admit(int client);
void ac_server_unwatch(int fd);
void ac_server_drop(int fd);
int ac_server_turn(int timeout_ms);
void ac_server_forked(int pid);
void ac_server_close(void);
void ac_trim_heap(void);
int ac_worker_receive(void);
int ac_worker_start(void);
