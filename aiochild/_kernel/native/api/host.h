/* What the host calls: launching a child, waiting for it, and the calls that Python lacks. */

enum { AC_REPORT_PIPE = 3, AC_PIPES = 4 }; /* after those of the standard streams */
enum { AC_LANE_UNUSED, AC_LANE_LOADED, AC_LANE_STALE };

struct ac_waiter;

/* One mapping: a guard page, the child's stack, this header, the plan's records,
 * and scratch room in which the child builds argv and envp. */
struct ac_block {
    size_t capacity;  /* bytes after this header */
    int32_t sharing;  /* the kernel zeroes this when the child has exec'd or died */
    int32_t received; /* the child has emptied its lane */
    int32_t holding;  /* the child has yet to close the descriptors that are not its own */
    int32_t untied;   /* the host has yet to tie the tether */
    /* What ac_launch leaves for its caller. The child touches none of it. */
    int32_t pid, exit_fd, pidfd;
    int32_t our_ends[4]; /* AC_PIPES of them; -1 where there is none */
    int32_t tether[2]; /* -1 if descriptors were short */
    int32_t refused; /* the kernel does not allow this backend */
    int32_t lane_state, childs_ends[4];
    struct ac_waiter *waiter;

    void (*on_failure)(struct ac_block *); /* if set, it reports in place of the pipe */
    struct ac_report report;
    struct ac_plan plan; /* last, since its records follow */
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
size_t ac_block_room(size_t plan_size);
int ac_block_load(struct ac_block *block, const char *plan, size_t size);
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
void ac_tether_close(int read_end, int write_end, int disarm);

/* What the host writes to its watchdog. */
struct ac_ward {
    int32_t pid, contain, is_released, unused;
};

/* ---- Probing ---- */

enum { AC_HAS_PIDFD = 1, AC_HAS_CLONE3 = 2, AC_HAS_CLOSE_RANGE = 4 };
enum { AC_HAS_DEATH_SIGNAL = 1, AC_HAS_SUBREAPER = 2, AC_HAS_EXIT_INFO = 4 };
enum { AC_HAS_GROUP_SIGNAL = 1, AC_HAS_TETHER = 2 };

int ac_probe_calls(void);
int ac_probe_child(int with_pidfd);
int ac_probe_group(int with_pidfd);
int ac_probe_exec(const char *keeper);

/* ---- Waiting and signalling ---- */

struct ac_exit {
    int32_t status; /* as waitpid gives it */
    int64_t user_us, system_us;
    int64_t max_rss_kib; /* -1 where it may be the parent's */
    int64_t disk_written;
    int64_t peak_memory; /* only a keeper that watches the tree sets it */
};

int ac_pidfd_open(int pid);
int ac_pidfd_signal(int pidfd, int signal, int to_group);
int ac_wait(int pidfd, int pid, int leave_unreaped, struct ac_exit *result);
int ac_exit_info(int pidfd);
int ac_hung_up(int fd);
int ac_signal_fd(uint64_t signals);
void ac_close(int fd);
enum { AC_SIGNAL_ACTION_SIZE = 64 };
int ac_swap_signal_action(int number, const char *action, char *old);
int ac_plug_streams(void);
void ac_unplug_streams(int plugs);
int ac_socket_pair(int *ends, int stream);
ssize_t ac_write(int fd, const char *data, size_t size);
ssize_t ac_send(int fd, const char *data, size_t size, const int *fds, size_t count);

/* ---- An epoll set ---- */

enum { AC_READY_CAPACITY = 32 };

int ac_set_new(void);
int ac_set_add(int set, int fd, int for_writing);
void ac_set_remove(int set, int fd);
int ac_set_poll(int set, int *ready);
