/* What the keeper's files share. It has no libc, so none of them may copy or clear a
 * large struct in a way that the compiler turns into a call. */
#include "native.h"

#pragma GCC visibility push(hidden)

enum { AC_PID_LIMIT = 1 << 22 };

/* ---- keeper.c: what the keeper's other parts may ask of it ---- */

extern struct ac_keeper {
    struct ac_message message; /* what the host is told next; `pid` is the child's */
    int channel;               /* -1 once the host is gone */
    int has_started;           /* the host has been told how the child's start went */
    int is_killing;
} ac_keeper;

/* Before the child is made. If `result` is negative, reports a failure to start and exits. */
long ac_keeper_need(int step, long result, int index);
/* Calls `handler` whenever `fd` can be read. With no handler it only keeps `fd` open: once the
 * child is made, the keeper closes every descriptor that it does not watch. */
void ac_keeper_watch(int fd, void (*handler)(int fd));
void ac_keeper_unwatch(int fd); /* and closes it */
/* Kills all that is contained, now and until nothing is left. */
void ac_keeper_kill(void);
/* Sends `ac_keeper.message`, with the usage brought up to date. */
void ac_keeper_tell(int kind);
/* Sends a packet that begins with its kind, and a descriptor unless `fd` is -1. */
long ac_keeper_send(const void *packet, size_t size, int fd);
/* Whether news that can be done without may be sent: the channel must keep room for the rest. */
int ac_keeper_has_room(void);

/* ---- proc.c: reading /proc, and files like its own ---- */

struct ac_time {
    int64_t total_us, system_us;
};

struct ac_stat {
    int parent, threads;
    int alive;        /* some thread of it is */
    int unexeced;     /* it has not exec'd since its fork */
    int ignores_children; /* so the kernel reaps them, and credits nobody */
    int thread;       /* one that is alive, and so shows the process's memory */
    int64_t born;     /* with the pid, it names one process */
    int64_t faults, address_space, resident_pages;
    struct ac_time own, reaped; /* in whole ticks */
};

int ac_proc_is_ours(void);
long ac_read_text(int directory, const char *path, char *text, size_t capacity);
long ac_read_proc(int pid, const char *name, char *text, size_t capacity);
int64_t ac_value_after(const char *text, const char *key);
int ac_read_stat(int pid, struct ac_stat *stat);
int ac_parent_of(int pid);
void ac_each_process(void (*visit)(int, void *), void *context);
long ac_each_child(int pid, int threads, void (*visit)(int, void *), void *context);
int64_t ac_cpu_clock_ns(int pid);

/* ---- tree.c ---- */

void ac_signal_descendants(int signal);

/* ---- census.c: who is in the tree, and what they have used ---- */

struct ac_member {
    int pid;
    int due;    /* read it again, even if it has not run */
    int hidden; /* by hidepid: all that we can read is its clock */
    int64_t clock_ns;
    int64_t share, pages_at_share; /* for memory.c */
    struct ac_stat stat;
};

struct ac_census {
    struct ac_member *members; /* ancestors first */
    int count;
    int alive;
    int crowded;            /* more than the most allowed were alive at one moment */
    int64_t resident_pages; /* with shared pages counted for each member */
    int64_t touched_pages;  /* ever: the tree's memory grows no faster than this */
    struct ac_time living, reaped_by_living, departed;
};

extern struct ac_census ac_census;

long ac_take_census(uint64_t most_alive);

/* ---- memory.c ---- */

int64_t ac_measure_memory(int64_t page_size);

/* ---- cgroup.c ---- */

long ac_cgroup_create(const struct ac_limits *limits, const char *path, int *stage);
long ac_cgroup_fork(void);
void ac_cgroup_join(struct ac_block *block);
int ac_cgroup_verdict(void);
int64_t ac_cgroup_peak(void);
void ac_cgroup_time(struct ac_time *time);
void ac_cgroup_kill(void);
void ac_cgroup_remove(void);

/* ---- limits.c ---- */

void ac_limits_begin(struct ac_block *block);
void ac_limits_child_made(void);
int64_t ac_limits_pause_us(void);
void ac_limits_enforce(void);
void ac_limits_account(struct ac_message *message);

#pragma GCC visibility pop

static inline int64_t ac_larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}
