/* What the files that watch a tree share. The rest of the keeper needs only limits.c and
 * cgroup.c, which keeper.h declares. docs/internals.md has the overview, under "Limits". */
#include "keeper.h"

#pragma GCC visibility push(hidden)

/* The figures that only grow, and that a process passes on to whoever reaps it. */
enum {
    /* The first three are bytes, from /proc/PID/io. */
    AC_DIRTIED,   /* pages of files on disk that were changed */
    AC_CANCELLED, /* changed pages that were dropped before they reached the disk */
    AC_SENT,      /* what write() and its like took, for a file or for anything else */
    AC_IO_FIGURES,
    AC_CPU_US = AC_IO_FIGURES,
    AC_SYSTEM_US,
    AC_FAULTS,
    AC_WRITTEN, /* to disk: only a total, which follows from the first three */
    AC_FIGURES
};

/* ---- members.c: who is in the tree ---- */

/* In bytes, from /proc/PID/status. A shared page is in the figure of each process that maps it. */
struct ac_resident {
    int64_t anonymous, shmem, files, page_tables;
    int64_t highest; /* the peak of the first three together */
};

struct ac_member {
    int pid;
    int level;  /* 1 for the keeper's child, 2 for that one's children, and so on */
    int due;    /* read it again, even if it has not run */
    int hidden; /* by hidepid: all that we can read is its clock */
    int64_t clock_ns;
    struct ac_stat stat;
    struct ac_resident resident;
    /* With the figures of the children that it has reaped, and without. */
    int64_t io[AC_IO_FIGURES], own_io[AC_IO_FIGURES];
    int64_t reaped_faults_then; /* when those were read */
    /* memory.c leaves these, in bytes. */
    int64_t share, exclusive, lazily_freed, resident_pages_then;
    int64_t mapped_before, least_anonymous; /* peak.c leaves these */
};

struct ac_tree {
    struct ac_member *members; /* ancestors first */
    int count;
    int alive;     /* without zombies and helpers */
    int crowded;   /* more than the limit were alive at one moment */
    int is_active; /* the last update saw a member come or go, or run if it is no helper */
    int64_t departed[AC_FIGURES]; /* what those that are gone had used themselves, when last seen */
};

extern struct ac_tree ac_tree;

void ac_members_begin(const struct ac_limits *limits);
int ac_any_member_has_run(void);
long ac_update_members(void);
int ac_is_helper(const struct ac_member *member);
void ac_add_own_use(int64_t *figures, const struct ac_member *member);
long ac_read_io(int pid, int64_t *figures);
void ac_read_resident(int thread, struct ac_resident *resident);
long ac_read_as_owner(struct ac_member *member, long (*read)(struct ac_member *));

/* ---- totals.c: CPU time, page faults and writes, of the living and the dead ---- */

extern int64_t ac_totals[AC_FIGURES];

long ac_open_counter(int event, int pid, int sample_period, uint64_t flags);
void ac_count_cpu_time(int adopted);
void ac_add_up_totals(int closes);
int64_t ac_raise_totals(void);

/* ---- memory.c and shmem.c: what the tree holds now ---- */

struct ac_held {
    int64_t total, shmem;
};

void ac_measure_memory(struct ac_held *held, int64_t page_size, int64_t inherited);

int64_t ac_note_shmem(int64_t on_machine, int64_t faulted, int64_t cpu_us);
int64_t ac_shmem_faulted(void);
void ac_find_shmem(const struct ac_member *member);
int64_t ac_charge_shmem(int64_t mapped);

/* ---- peak.c: when to measure, and the most that the tree has held ---- */

enum ac_urgency { AC_NOT_NOW, AC_WHEN_DUE, AC_AT_ONCE };

struct ac_memory {
    int64_t peak;
    int64_t ceiling; /* the tree holds no more than this now */
    int is_in_doubt; /* a measurement is needed, and has had to wait */
};

extern struct ac_memory ac_memory;

void ac_peak_begin(const struct ac_limits *limits, int adopted);
void ac_update_peak(int64_t largest_reaped, enum ac_urgency urgency);

/* ---- alarms.c: hearing of an idle tree's waking ---- */

enum ac_alarms { AC_NO_ALARMS, AC_ALARMS_MISS_FORKS, AC_ALARMS_COMPLETE };

enum ac_alarms ac_set_alarms(void);
void ac_clear_alarms(void);

#pragma GCC visibility pop

static inline int64_t ac_larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t ac_smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* By how much `a` is above `b`, or 0. */
static inline int64_t ac_excess(int64_t a, int64_t b)
{
    return a > b ? a - b : 0;
}

static inline void ac_raise(int64_t *figure, int64_t at_least)
{
    *figure = ac_larger(*figure, at_least);
}

/* In bytes, or 0, from a line such as "Pss:  12 kB". */
static inline int64_t ac_size_after(const char *text, const char *key)
{
    return ac_larger(ac_value_after(text, key), 0) * 1024;
}

static inline int64_t ac_clock_us(int clock)
{
    long time[2] = {0, 0};
    RAW(SYS_clock_gettime, clock, time);
    return (int64_t)time[0] * 1000000 + time[1] / 1000;
}

/* `volatile` keeps the compiler from turning these loops into calls of libc. */
static inline void ac_copy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
}

static inline void ac_clear(void *what, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)what)[i] = 0;
}
