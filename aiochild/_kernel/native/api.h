/* The types and functions that Python sees. cffi parses this file, so it has
 * no preprocessor lines: C sources include it through native.h.
 *
 * A function that returns an int gives -errno on failure. */

/* ---- What the child does between clone and exec ---- */

enum {
    AC_CLOSE_OTHERS = 0x1,  /* close what is above 2 and not a target */
    AC_TETHER = 0x2,        /* die with the parent, by its signal and by a tether */
    AC_NEW_GROUP = 0x4,     /* a new session too, if there is a controlling terminal */
    AC_NEW_SESSION = 0x8,
    AC_JOIN_GROUP = 0x10,   /* setpgid(0, pgid) */
    AC_TERMINAL = 0x20,     /* descriptor 0 becomes the controlling terminal */
    AC_INHERIT_MASK = 0x40, /* signal_mask is filled in from the calling thread */
    AC_CHDIR = 0x80,
    AC_SET_UMASK = 0x100,
    AC_SET_NICE = 0x200,
    AC_SET_GROUPS = 0x400,
    AC_SET_GID = 0x800,
    AC_SET_UID = 0x1000,
    AC_SET_IDS = 0x1c00,         /* any of those three */
    AC_WHOLE_GROUP = 0x100000,   /* its group is what gets stopped, and not it alone */
    AC_CONFIRM = 0x200000,       /* the caller wants an event at the exec */
    AC_KEPT = 0x400000,          /* exec the keeper, which carries the plan out in a child */
    AC_IDS_AFTER_EXEC = 0x800000 /* exec the keeper program to change ids; ac_launch sets it */
};

enum {
    AC_FROM_PATH = -1,   /* as a source: open the next path, with `detail` as the flags */
    AC_FROM_STDOUT = -2, /* as a source: whatever descriptor 1 becomes */
    AC_FROM_PIPE = -3,   /* as a source: a new pipe, of `detail` bytes if that is not 0 */
    AC_HOLD = -1,        /* as a target: the path before this move names this source */
    AC_CHANNEL = -2      /* as a target: the keeper's socket */
};

enum { AC_SANDBOXED = 0x1, AC_SANDBOX_READ_ALL = 0x2, AC_SANDBOX_NETWORK = 0x4 };

/* A rule of the sandbox is a string: one of these bytes, and a path. */
enum {
    AC_RULE_WRITE = 1,
    AC_RULE_READ,
    AC_RULE_SYSTEM, /* from here on, a path that is missing is passed over */
    AC_RULE_DEVICE,
    AC_RULE_SHARED_MEMORY
};

/* How the keeper watches the tree. */
enum { AC_WATCH = 0x1, AC_WATCH_CGROUP = 0x2, AC_WATCH_BY_CLONE3 = 0x4 };

struct ac_move {
    int32_t source, target, detail;
};

struct ac_limit {
    uint64_t resource, soft, hard;
};

/* The plan is followed by `data_size` bytes without pointers, so that it can be
 * copied to the keeper: limits, moves, groups, and then NUL-terminated strings
 * (program, search path, directory, the moves' paths, the sandbox's rules, the cgroup's
 * path if there is one, arguments, environment, and where it is needed the keeper's path). */
struct ac_plan {
    uint64_t signal_mask;  /* bit n-1 blocks signal n in the program */
    uint64_t keep_ignored; /* signals that stay ignored if they are now */
    uint64_t lane_cookie;  /* SO_COOKIE of lane_fd; 0 where no lane is used */
    uint64_t data_size;
    uint64_t max_memory, max_processes, max_cpu_us; /* of the whole tree; 0 for no limit */
    uint32_t flags;
    uint32_t limit_count, move_count, group_count, path_count, argument_count, variable_count;
    uint32_t uid, gid, umask;
    int32_t nice, pgid, parent;
    int32_t report_fd; /* a close-on-exec pipe, or -1 */
    int32_t lane_fd, lane_floor;
    uint32_t watch, page_size;
    uint32_t sandbox, landlock_abi, rule_count;
    int32_t ruleset_fd; /* the child's own, from building the sandbox to entering it */
    uint32_t keeper_at; /* where the keeper's path is in the data, or 0 */
};

enum {
    AC_STEP_NONE,
    AC_STEP_LANE,
    AC_STEP_DESCRIPTOR, /* index: the move */
    AC_STEP_OPEN,       /* index: the move */
    AC_STEP_GROUP,
    AC_STEP_TERMINAL,
    AC_STEP_CHDIR,
    AC_STEP_NICE,
    AC_STEP_LIMIT, /* index: the limit */
    AC_STEP_GROUPS,
    AC_STEP_GID,
    AC_STEP_UID,
    AC_STEP_LANDLOCK,
    AC_STEP_RULE, /* index: the rule */
    AC_STEP_PRIVILEGES,
    AC_STEP_FILTER,
    AC_STEP_THREADS,
    AC_STEP_SIGNALS,
    AC_STEP_EXEC,
    AC_STEP_INTERPRETER, /* detail: its path, or empty for a binary's loader */
    AC_STEP_HAND_OVER,
    AC_STEP_SUBREAPER,
    AC_STEP_PROC,
    AC_STEP_KEEPER,
    AC_STEP_CGROUP, /* index: one of the stages below */
    AC_STEP_FORK
};

enum { AC_CGROUP_CREATE, AC_CGROUP_MEMORY, AC_CGROUP_PIDS, AC_CGROUP_JOIN };

struct ac_report {
    int32_t step, error, index;
    char detail[256];
};

enum { AC_REPORT_PIPE = 3, AC_PIPES = 4 }; /* after those of the standard streams */
enum { AC_LANE_UNUSED, AC_LANE_LOADED, AC_LANE_STALE };

struct ac_waiter;

/* One mapping: a guard page, the child's stack, this header, the plan's data,
 * and room for the child to build argv and envp. */
struct ac_block {
    size_t capacity;  /* bytes after this header */
    int32_t sharing;  /* the kernel zeroes this when the child has exec'd or died */
    int32_t received; /* the child has emptied its lane */
    int32_t holding;  /* the child has yet to close the descriptors that are not its own */
    int32_t untied;   /* the host has yet to tie the tether */
    /* What ac_launch leaves for its caller. The child touches none of it. */
    int32_t pid, exit_fd, pidfd;
    int32_t our_ends[4]; /* AC_PIPES of them; -1 where there is none */
    int32_t tether[2], tether_error;
    int32_t refused; /* the kernel does not allow this backend */
    int32_t lane_state, childs_ends[4];
    struct ac_waiter *waiter;

    void (*on_failure)(struct ac_block *); /* if set, it reports in place of the pipe */
    struct ac_report report;
    struct ac_plan plan;
};

/* ---- Launching ---- */

enum { AC_CLONE3, AC_CLONE, AC_VFORK };
enum { AC_LANE_CAPACITY = 32 };

/* A socket pair. Each end is known by its cookie, since the host may reuse the number. */
struct ac_lane {
    int32_t near, far;
    uint64_t near_cookie, far_cookie;
};

struct ac_block *ac_block_new(size_t capacity);
ssize_t ac_block_load(struct ac_block *block, const char *data, size_t size, const char *variables,
                      size_t variables_size, uint32_t flags, uint32_t move_count,
                      uint32_t path_count, uint32_t argument_count, uint32_t variable_count);
int ac_block_free(struct ac_block *block);
int ac_open_pipe(int *ends, int for_anyone);
int ac_open_pipes(struct ac_block *block);
void ac_close_pipes(struct ac_block *block, int ours_too);
int ac_launch(struct ac_block *block, int backend, const struct ac_lane *lane);
void ac_await_closing(struct ac_block *block);
int ac_waiter_finished(struct ac_waiter *waiter);
void ac_waiter_join(struct ac_waiter *waiter);
uint64_t ac_lane_cookie(int fd);
void ac_lane_drain(const struct ac_lane *lane);

/* ---- The tether ---- */

int ac_tether_tie(int target, int *ends);
void ac_tether_pull(int read_end, int write_end);
void ac_tether_disarm(int read_end, int write_end);
int ac_tether_signal(int read_end, int write_end, int signal);

/* ---- Probing ---- */

enum { AC_HAS_PIDFD = 1, AC_HAS_CLONE3 = 2, AC_HAS_CLOSE_RANGE = 4 };
enum { AC_HAS_DEATH_SIGNAL = 1, AC_HAS_SUBREAPER = 2, AC_HAS_EXIT_INFO = 4 };
enum { AC_HAS_GROUP_SIGNAL = 1, AC_HAS_TETHER = 2 };

int ac_probe_calls(void);
int ac_probe_child(int with_pidfd);
int ac_landlock_abi(void);
int ac_can_filter(void);
int ac_probe_group(int with_pidfd);
int ac_probe_exec(const char *keeper);

/* ---- Waiting and signalling ---- */

struct ac_exit {
    int32_t status; /* as waitpid gives it */
    int64_t user_us, system_us;
    int64_t max_rss_kib; /* -1 where it may be the parent's */
    int64_t peak_memory; /* only a keeper that watches the tree sets it */
};

int ac_pidfd_open(int pid);
int ac_pidfd_signal(int pidfd, int signal, int to_group);
int ac_wait(int pidfd, int pid, int leave_unreaped, struct ac_exit *result);
int ac_exit_info(int pidfd);
int ac_hung_up(int fd);
int ac_signal_fd(uint64_t signals);
int ac_timer_fd(long period_ns);
void ac_close(int fd);
uint64_t ac_get_signal_mask(void);
void ac_put_signal_mask(uint64_t mask);
int ac_plug_streams(void);
void ac_unplug_streams(int plugs);
int ac_socket_pair(int *ends, int stream);
void ac_populate(const char *start, size_t size);
ssize_t ac_write(int fd, const char *data, size_t size);
ssize_t ac_send(int fd, const char *data, size_t size, const int *fds, size_t count);

/* ---- An epoll set ---- */

enum { AC_READY_CAPACITY = 32 };

int ac_set_new(void);
int ac_set_add(int set, int fd, int for_writing);
void ac_set_remove(int set, int fd);
int ac_set_poll(int set, int *ready);

/* ---- A parent that reaps for us: the keeper, or the fork server ----
 *
 * It sends these on a SOCK_SEQPACKET socket: STARTED (with the child's pidfd, if
 * it has one) or FAILED, then EXITED, then EMPTY. It receives signal numbers,
 * each an int32_t. A keeper that watches the tree also sends USAGE, as that grows. */

enum { AC_STARTED = 1, AC_FAILED, AC_EXITED, AC_EMPTY, AC_USAGE };
enum { AC_OVER_MEMORY = 1, AC_OVER_PROCESSES, AC_OVER_CPU_TIME };

struct ac_message {
    int32_t kind, pid;
    int32_t over; /* the limit for which the tree was killed, or 0 */
    struct ac_exit exit;
    struct ac_report report;
};

int ac_message_receive(int fd, struct ac_message *message, int *pidfd);
int ac_request_signal(int fd, int32_t signal);

/* ---- The fork server ----
 *
 * A call is one byte on a client's socket, with descriptors attached: the channel for
 * the messages above, the data socket, perhaps the caller's directory, and the sources
 * of the plan's moves in order. Only the child reads the data socket. It carries a
 * struct ac_call, the plan's data, and then messages that only Python reads. */

enum { AC_CALL = 0x40, AC_CALL_LEADS_GROUP = 0x1, AC_CALL_BY_VALUE = 0x2 };
enum { AC_CALL_CAPACITY = 253 }; /* the kernel's SCM_MAX_FD */

struct ac_call {
    uint32_t has_directory, wants_pidfd;
    struct ac_plan plan;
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
