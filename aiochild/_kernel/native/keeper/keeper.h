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
    int64_t faults, reaped_faults, address_space, resident_pages;
    struct ac_time own, reaped; /* in whole ticks */
};

int ac_proc_is_ours(void);
char *ac_proc_path(char *out, int pid, const char *name);
long ac_read_text(int directory, const char *path, char *text, size_t capacity);
long ac_read_proc(int pid, const char *name, char *text, size_t capacity);
void ac_each_line(int pid, const char *name, void (*visit)(const char *, void *), void *context);
int64_t ac_value_after(const char *text, const char *key);
int ac_read_stat(int pid, struct ac_stat *stat);
int ac_parent_of(int pid);
void ac_each_process(void (*visit)(int, void *), void *context);
void ac_each_thread(int pid, void (*visit)(int, void *), void *context);
long ac_each_child(int pid, int threads, void (*visit)(int, void *), void *context);
int ac_cpu_clock(int pid);
int64_t ac_cpu_clock_ns(int pid);

/* ---- folders.c: a sandbox's own folders ---- */

void ac_folders_make(struct ac_block *block);
void ac_folders_remove(void);
/* The bytes in the tree's own /dev/shm, or 0 if it has none. Update the members first. */
int64_t ac_shared_memory_size(void);

/* ---- supervisor/start.c, or plain.c in the build that has no supervisor ---- */

void ac_supervisor_prepare(struct ac_block *block);
void ac_supervisor_start(struct ac_block *block);

/* ---- tree.c ---- */

void ac_signal_descendants(int signal);

/* ---- cgroup.c ---- */

void ac_cgroup_create(const struct ac_limits *limits, const char *path, int adopted);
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
void ac_limits_account(struct ac_message *message, int closes);

#pragma GCC visibility pop
