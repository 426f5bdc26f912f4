/* What the keeper's files share. It has no libc, so none of them may copy or clear a
 * large struct in a way that the compiler turns into a call. */
#include "proc/proc.h"

#pragma GCC visibility push(hidden)

/* ---- keeper.c: what the keeper's other parts may ask of it ---- */

extern struct ac_keeper {
    struct ac_message message; /* what the host is told next; `pid` is the child's */
    int channel;               /* -1 once the host is gone */
    int has_started;           /* the host has been told how the child's start went */
    int is_killing;
    int is_lost; /* The guard was killed. The whole tree must die, and the host is told nothing. */
} ac_keeper;

/* Makes this process, which blocks every signal, the keeper of a plan. */
_Noreturn void ac_keeper_main(struct ac_block *block);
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

/* What follows once no descendant is left, or the child could not be made. */
void ac_keeper_end_duties(void);

/* ---- guard.c, watchdog.c and starter.c ---- */

_Noreturn void ac_guard(struct ac_block *block, void (*keeper_main)(struct ac_block *));
void ac_dismiss_guard(void);
_Noreturn void ac_watchdog_main(struct ac_block *block);
int ac_starter_main(void);

/* ---- tree.c ---- */

void ac_signal_descendants(int signal, int spared);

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
void ac_limits_sample_now(int largest_reaped_kib);
void ac_limits_account(struct ac_message *message, int closes);

#pragma GCC visibility pop
