/* Finds and signals a family: see api/family.h. It uses no libc, so that the keeper can.
 *
 * The kernel signals a process group, but not a session, and it lists the members of neither. So
 * the members come from /proc. A session's number cannot be reused while it has a member, and
 * holds_number finds out whether it has had one all along. */
#include "proc.h"

#include <sys/resource.h>
#include <time.h>

enum { MOST_LOOKS = 4 };

/* A compiler may turn the assignment of a struct into a call of memcpy. */
static void copy(struct ac_relative *to, const struct ac_relative *from)
{
    to->pid = from->pid;
    to->born = from->born;
    to->threads = from->threads;
}

static int append(struct ac_relatives *list, int pid, int born, int threads)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 4 * list->capacity : 512;
        struct ac_relative *items = ac_map(capacity * sizeof *items);
        if (!items)
            return 0;
        for (size_t i = 0; i < list->count; i++)
            copy(&items[i], &list->items[i]);
        if (list->items)
            RAW(SYS_munmap, list->items, list->capacity * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count].pid = pid;
    list->items[list->count].born = born;
    list->items[list->count++].threads = threads;
    return 1;
}

/* ---- Whether the leader's number is still the family's ---- */

static int process_exists(int pid)
{
    return RAW(SYS_getsid, pid) >= 0;
}

static int group_exists(int group)
{
    return RAW(SYS_getpriority, PRIO_PGRP, group) >= 0; /* Unlike signal 0, it needs no right. */
}

/* F_SETOWN gives ESRCH only if no process has the number as its pid, its group or its session.
 * The descriptor then refers to the group itself, and not to its number. */
static long hold_on(const struct ac_family *family)
{
    return RAW(SYS_fcntl, family->anchor, F_SETOWN, -family->leader);
}

/* Before Linux 5.12 the answer is always no. */
static int anchored_group_is_empty(const struct ac_family *family)
{
    struct f_owner_ex owner = {0, 0};
    long result = RAW(SYS_fcntl, family->anchor, F_GETOWN_EX, &owner);
    return result == 0 && owner.type == F_OWNER_PGRP && owner.pid == 0;
}

/* A leader that other code reaps lingers for a moment after its parent has lost it. */
static int stranger_has_number(const struct ac_family *family)
{
    return process_exists(family->leader) &&
           RAW(AC_SYS_PIDFD_SEND_SIGNAL, family->pidfd, 0, 0, 0) < 0 &&
           process_exists(family->leader);
}

static int holds_number(struct ac_family *family)
{
    if (family->is_reaped && !family->number_is_lost) {
        int was_empty = anchored_group_is_empty(family); /* and an empty group never fills */
        family->number_is_lost = hold_on(family) == -ESRCH || stranger_has_number(family) ||
                                 (was_empty && group_exists(family->leader));
    }
    return !family->number_is_lost;
}

static int belongs(const struct ac_family *family, int pid)
{
    if (family->contain == AC_CONTAIN_GROUP)
        return RAW(SYS_getpgid, pid) == family->leader;
    return RAW(SYS_getsid, pid) == family->session;
}

/* ---- The machine's processes ---- */

/* Each entry has a pid, and in place of `born` the session or the parent. When a thousand
 * children are stopped at once, a listing for each would take a million steps. So a listing
 * serves for about ten times as long as it took, unless a fresh one is asked for. */
struct listing {
    struct ac_relatives entries;
    int64_t good_until_us;
    int (*read)(int pid);
};

static int session_of(int pid)
{
    return (int)RAW(SYS_getsid, pid);
}

static struct listing sessions = {.read = session_of}, parents = {.read = ac_parent_of};

static void list_process(int pid, void *context)
{
    struct listing *listing = context;
    append(&listing->entries, pid, listing->read(pid), 0);
}

static const struct ac_relatives *listed(struct listing *listing)
{
    long now[2] = {0, 0};
    RAW(SYS_clock_gettime, CLOCK_MONOTONIC, now);
    int64_t now_us = (int64_t)now[0] * 1000000 + now[1] / 1000;
    if (now_us >= listing->good_until_us) {
        listing->entries.count = 0;
        ac_each_process(list_process, listing);
        int64_t each_us = listing == &parents ? 100 : 10;
        listing->good_until_us = now_us + each_us * (int64_t)listing->entries.count;
    }
    return &listing->entries;
}

/* ---- The search ---- */

static struct {
    struct ac_relatives found; /* the live members */
    int zombies;
    unsigned char *is_found; /* a bit for each pid */
    const struct ac_family *family;
    int parent; /* whose children are being read */
} search;

/* Reads a process, and keeps it unless it has another parent or birth than the one expected. */
static void add(int pid, int parent, int born)
{
    struct ac_stat stat;
    if (pid >= AC_PID_LIMIT || search.is_found[pid / 8] >> pid % 8 & 1)
        return;
    if (!ac_read_stat(pid, &stat)) {
        if (born >= 0 || !belongs(search.family, pid))
            return;
        stat.born = -1; /* It is there, but hidden from us. */
        stat.threads = 0;
    } else if ((parent && stat.parent != parent) ||
               (born >= 0 && (stat.born & INT32_MAX) != born)) {
        return;
    } else if (!stat.alive) {
        search.zombies++;
        return;
    }
    if (append(&search.found, pid, stat.born < 0 ? -1 : (int)(stat.born & INT32_MAX), stat.threads))
        search.is_found[pid / 8] |= (unsigned char)(1 << pid % 8);
}

static void add_child(int pid, void *unused)
{
    (void)unused;
    if (search.parent != search.family->keeper || belongs(search.family, pid))
        add(pid, search.parent, -1);
}

/* Many kernels lack the files that list a process's children. */
static void add_children_of(int parent, int threads)
{
    static int has_lists;
    search.parent = parent;
    if (has_lists || RAW(SYS_faccessat, AT_FDCWD, "/proc/thread-self/children", F_OK) == 0) {
        has_lists = 1;
        ac_each_child(parent, threads, add_child, 0);
        return;
    }
    const struct ac_relatives *all = listed(&parents);
    for (size_t i = 0; i < all->count; i++)
        if (all->items[i].born == parent)
            add_child(all->items[i].pid, 0);
}

static void clear_marks(void)
{
    for (size_t i = 0; i < search.found.count; i++)
        search.is_found[search.found.items[i].pid / 8] = 0;
}

/* A group lies within one session, but that is not always one that the leader made. */
static void add_by_number(struct ac_family *family)
{
    const struct ac_relatives *all = listed(&sessions);
    for (size_t i = 0; i < all->count; i++) {
        int is_in_session = all->items[i].born == family->session;
        if ((is_in_session || family->contain == AC_CONTAIN_GROUP) &&
            belongs(family, all->items[i].pid))
            add(all->items[i].pid, 0, -1);
    }
    if (!holds_number(family)) { /* Those were a stranger's, or have all ended since. */
        clear_marks();
        search.found.count = (size_t)(search.zombies = 0);
    }
}

/* With no descriptor to read /proc with, every process would seem to have ended. */
static int can_search(void)
{
    int spare[2], opened = 0;
    while (opened < 2 && (spare[opened] = (int)ac_open("/", O_PATH)) >= 0)
        opened++;
    ac_close_all(spare, opened);
    if (!search.is_found)
        search.is_found = ac_map(AC_PID_LIMIT / 8);
    return opened == 2 && search.is_found && ac_proc_is_ours();
}

/* Fills `search`. Returns 0 if /proc cannot tell. */
static int find_members(struct ac_family *family)
{
    search.found.count = (size_t)(search.zombies = 0);
    search.family = family;
    if (!can_search())
        return 0;
    if (!family->is_reaped)
        add(family->leader, 0, -1);
    if (family->contain != AC_CONTAIN_PROCESS && family->keeper)
        add_children_of(family->keeper, 0);
    else if (family->contain != AC_CONTAIN_PROCESS && holds_number(family))
        add_by_number(family);
    for (size_t i = 0; i < family->signalled.count; i++)
        add(family->signalled.items[i].pid, 0, family->signalled.items[i].born);
    for (size_t i = 0; family->contain == AC_CONTAIN_SESSION && i < search.found.count; i++)
        add_children_of(search.found.items[i].pid, search.found.items[i].threads);
    clear_marks();
    return 1;
}

static int find_members_afresh(struct ac_family *family)
{
    sessions.good_until_us = parents.good_until_us = 0;
    return find_members(family);
}

static int is_same_process(const struct ac_family *family, const struct ac_relative *relative)
{
    struct ac_stat stat;
    if (relative->born < 0)
        return belongs(family, relative->pid);
    return ac_read_stat(relative->pid, &stat) && stat.alive &&
           (stat.born & INT32_MAX) == relative->born;
}

/* ---- Signals ---- */

static long signal_group(struct ac_family *family, int signal)
{
    long result = RAW(AC_SYS_PIDFD_SEND_SIGNAL, family->pidfd, signal, 0, AC_SIGNAL_PROCESS_GROUP);
    if (result < 0) /* as before Linux 6.9 */
        result = holds_number(family) ? RAW(SYS_kill, -family->leader, signal) : -ESRCH;
    return result;
}

static long signal_leader(const struct ac_family *family, int signal)
{
    long result = RAW(AC_SYS_PIDFD_SEND_SIGNAL, family->pidfd, signal, 0, 0);
    return result == 0 || result == -ESRCH ? result : RAW(SYS_kill, family->leader, signal);
}

/* The pidfd comes first and the check second, so that the process checked is the one signalled. */
static long signal_relative(const struct ac_family *family, const struct ac_relative *relative,
                            int signal)
{
    const int pid = relative->pid;
    long pidfd = RAW(AC_SYS_PIDFD_OPEN, pid, 0), result = -ESRCH;
    long group = RAW(SYS_getpgid, pid), session = RAW(SYS_getsid, pid);
    if (is_same_process(family, relative)) {
        /* A process that forks and exits in a loop outruns all but a signal to its group. */
        int is_ours = group == pid || (session == family->leader && group != family->leader);
        if (signal == SIGKILL && group > 1 && is_ours)
            RAW(SYS_kill, -group, SIGKILL);
        result = RAW(AC_SYS_PIDFD_SEND_SIGNAL, pidfd, signal, 0, 0);
        if (result < 0 && result != -ESRCH)
            result = RAW(SYS_kill, pid, signal);
    }
    if (pidfd >= 0)
        RAW(SYS_close, pidfd);
    return result;
}

/* Of two results, the one to report: any success, or else any refusal. */
static long better(long one, long other)
{
    return one == 0 || other == -ESRCH ? one : other;
}

/* Signals the group, the leader, and those of `search` that neither has reached. */
static int signal_found(struct ac_family *family, int signal, int whom)
{
    long result = -ESRCH;
    if (whom == AC_REQUEST_SIGNAL && family->contain != AC_CONTAIN_PROCESS)
        result = signal_group(family, signal);
    const int reached_group = result == 0 && signal != SIGKILL ? family->leader : -1;
    /* The leader may not have made its group yet, or may have left it. */
    if (whom != AC_REQUEST_SIGNAL_THE_REST && !family->is_reaped &&
        RAW(SYS_getpgid, family->leader) != reached_group)
        result = better(result, signal_leader(family, signal));
    if (search.found.count)
        family->signalled.count = 0;
    for (size_t i = 0; i < search.found.count; i++) {
        const struct ac_relative *relative = &search.found.items[i];
        if (relative->pid == family->leader)
            continue;
        if (whom != AC_REQUEST_SIGNAL_LEADER && RAW(SYS_getpgid, relative->pid) != reached_group)
            result = better(result, signal_relative(family, relative, signal));
        /* If this signal ends its parent, that must not turn it into a daemon. */
        if (family->contain == AC_CONTAIN_SESSION && relative->born >= 0)
            append(&family->signalled, relative->pid, relative->born, 0);
    }
    return result == -ESRCH ? 0 : (int)result;
}

/* ---- The interface ---- */

void ac_family_open(struct ac_family *family, int leader, int contain, int pidfd, int anchor)
{
    family->leader = family->session = leader;
    family->contain = contain;
    family->pidfd = pidfd;
    family->anchor = anchor;
    family->is_reaped = family->keeper = family->number_is_lost = family->is_killed = 0;
    family->witness.pid = 0;
    family->signalled.items = 0;
    family->signalled.count = family->signalled.capacity = 0;
    hold_on(family);
}

void ac_family_close(struct ac_family *family)
{
    struct ac_relatives *list = &family->signalled;
    if (list->items)
        RAW(SYS_munmap, list->items, list->capacity * sizeof *list->items);
    list->items = 0;
    list->count = list->capacity = 0;
    family->is_reaped = family->number_is_lost = 1;
    family->pidfd = family->anchor = -1;
}

int ac_family_signal(struct ac_family *family, int signal, int whom)
{
    if (!signal)
        return 0;
    family->is_killed |= signal == SIGKILL && whom == AC_REQUEST_SIGNAL;
    search.found.count = 0;
    if (family->contain == AC_CONTAIN_SESSION || whom == AC_REQUEST_SIGNAL_THE_REST)
        find_members(family); /* first, while each still has its parent */
    return signal_found(family, signal, whom);
}

int ac_family_is_empty(struct ac_family *family)
{
    if (family->contain == AC_CONTAIN_PROCESS)
        return 1;
    if (!family->keeper && !holds_number(family) && !family->signalled.count)
        return 1;
    if (family->witness.pid && !family->is_killed && belongs(family, family->witness.pid) &&
        is_same_process(family, &family->witness))
        return 0;
    /* A member may fork and exit while we look, so look until two looks agree. */
    int zombies = -1, could_tell, is_settled, looks = 0;
    do {
        could_tell = find_members_afresh(family);
        is_settled = search.zombies == zombies;
        zombies = search.zombies;
    } while (could_tell && !search.found.count && !is_settled && ++looks < MOST_LOOKS);
    if (search.found.count)
        copy(&family->witness, &search.found.items[0]);
    if (family->is_killed)
        signal_found(family, SIGKILL, AC_REQUEST_SIGNAL);
    if (!could_tell)
        return !family->signalled.count && !(holds_number(family) && group_exists(family->leader));
    if (search.found.count || !is_settled)
        return 0;
    if (family->keeper || !holds_number(family))
        return 1;
    if (search.zombies) {
        signal_group(family, SIGKILL); /* in case one slipped past the search */
        return 1;
    }
    /* Something has the number, and /proc did not show it: it is hidden, or it keeps forking. */
    if (family->contain == AC_CONTAIN_SESSION && hold_on(family) == 0)
        return 0;
    return !group_exists(family->leader);
}

const struct ac_relatives *ac_family_list(struct ac_family *family)
{
    find_members_afresh(family);
    return &search.found;
}
