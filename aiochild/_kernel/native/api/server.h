/* The fork server.
 *
 * A call is one byte on a client's socket, with descriptors attached: the channel for
 * the messages of keeper.h, the data socket, perhaps the caller's directory, and the sources
 * of the plan's moves in order. Only the child reads the data socket. It carries a
 * struct ac_call, the plan, and then messages that only Python reads.
 *
 * If the plan needs a keeper, the server's fork forks again and execs the keeper, which adopts
 * that second fork. The keeper then answers on the channel, and the server only guards it. */

enum {
    AC_CALL = 0x40,
    AC_CALL_SCOPE = 0x3, /* these bits hold the plan's AC_CONTAIN_ */
    AC_CALL_BY_VALUE = 0x4,
    AC_CALL_KEPT = 0x8
};
enum { AC_CALL_CAPACITY = 253 }; /* the kernel's SCM_MAX_FD */

struct ac_call {
    uint32_t has_directory, wants_pidfd;
    uint32_t is_isolated; /* the child gives up the files and shared memory of the preloads */
    int32_t group;        /* the caller's, for a child that makes none of its own */
};

enum { AC_RECORD_ADOPTED = 0x500 }; /* the caller adds it, and the server's fork fills it in */

struct ac_adopted {
    int32_t pid;
    int32_t socket; /* The child waits for a byte on it, and closes it when it is set up. */
};

enum { AC_STEP_ISOLATE = 0x500 };

/* Asks the keeper to judge the tree now. If it is within its limits, cpu_time and disk then count
 * from zero again. */
enum { AC_REQUEST_CHECKPOINT = 0x500 };

/* Each of these is a struct ac_message. */
enum {
    AC_CHECKPOINT = 0x500, /* from the keeper: its answer */
    AC_KEEPER_MADE,        /* from the server's fork: `pid` will be the keeper's */
    AC_KEEPER_LOST,        /* from the server, which closes the channel once the tree is dead */
    AC_SERVER_LOST         /* from the keeper, which goes on to kill the tree */
};

/* ac_server_next_event gives one of these, or a descriptor from ac_server_watch that can be read.
 * After a fork, the server calls ac_server_forked. */
enum { AC_EVENT_NONE = -1, AC_EVENT_END = -2, AC_EVENT_FORK = -3, AC_EVENT_FORK_BY_VALUE = -4 };

int ac_server_open(int control, int owner);
int ac_server_watch(int fd);
int ac_server_admit(int client);
void ac_server_unwatch(int fd);
void ac_server_drop(int fd);
int ac_server_next_event(int timeout_ms);
void ac_server_forked(int pid);
void ac_server_close(void);
void ac_note_startup_variables(void);
void ac_erase_startup_variables(const char *kept, size_t size);
void ac_find_shared_memory(void);
void ac_flush_c_streams(void);
void ac_trim_heap(void);

/* The child calls these in order. The middle two are for a plan that needs a keeper. */
int ac_fork_receive(void);
int ac_fork_prepare_keeper(void);
void ac_fork_again(int pid);
int ac_fork_start(void);
