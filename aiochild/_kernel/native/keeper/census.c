/* The members of the tree, followed from one sample to the next.
 *
 * A process that has not run has neither forked nor grown, and its CPU clock says so for a
 * small part of what /proc would cost. Nothing here signals, so a mistake harms no stranger. */
#include "keeper.h"

/* An idle process can still be given children and pages, so each is read this often. */
enum { ROUNDS = 32 };

struct ac_census ac_census;

static int *place_of; /* by pid: its index among the members, plus 1 */
static int capacity, self, out_of_memory;
static unsigned round;

static int make_room(void)
{
    enum { MAY_MOVE = 1 };
    size_t size = (size_t)capacity * sizeof(struct ac_member);
    if (ac_census.count < capacity)
        return 1;
    long address = RAW(SYS_mremap, ac_census.members, size, 2 * size, MAY_MOVE);
    if ((unsigned long)address > -4096UL)
        return 0;
    ac_census.members = (struct ac_member *)address;
    capacity *= 2;
    return 1;
}

static void enrol(int pid, void *unused)
{
    (void)unused;
    if (place_of[pid])
        return;
    if (!make_room()) {
        out_of_memory = 1;
        return;
    }
    struct ac_member *member = &ac_census.members[ac_census.count];
    for (size_t i = 0; i < sizeof *member; i++)
        ((volatile char *)member)[i] = 0;
    member->pid = pid;
    member->due = 1;
    member->stat.born = -1;
    place_of[pid] = ++ac_census.count;
}

static int is_ours(int parent)
{
    return parent == self || (parent > 0 && parent < AC_PID_LIMIT && place_of[parent]);
}

static void enrol_if_ours(int pid, void *unused)
{
    if (pid < AC_PID_LIMIT && !place_of[pid] && is_ours(ac_parent_of(pid)))
        enrol(pid, unused);
}

static void add_own_time(struct ac_time *sum, const struct ac_member *member)
{
    sum->total_us += ac_larger(member->clock_ns / 1000, member->stat.own.total_us);
    sum->system_us += member->stat.own.system_us;
}

static void copy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
}

/* Returns 0 if the member is gone. It may move the members. */
static int follow(int index)
{
    struct ac_member *member = &ac_census.members[index];
    int pid = member->pid;
    int64_t clock = ac_cpu_clock_ns(pid);
    int has_run = clock < 0 || clock != member->clock_ns;
    if (!has_run && !member->due && ((unsigned)index + round) % ROUNDS)
        return 1;

    struct ac_stat now;
    member->due = 0;
    member->hidden = !ac_read_stat(pid, &now);
    if (member->hidden) {
        if (ac_cpu_clock_ns(pid) < member->clock_ns)
            return 0;
        member->clock_ns = clock;
        member->stat.alive = 1;
        return 1;
    }
    if (member->stat.born < 0 ? !is_ours(now.parent) : now.born != member->stat.born)
        return 0; /* the number has gone to another process */
    /* A write to a page shared since a fork is a fault, but changes no resident size. */
    ac_census.touched_pages += ac_larger(now.resident_pages - member->stat.resident_pages, 0) +
                               ac_larger(now.faults - member->stat.faults, 0);
    copy(&member->stat, &now, sizeof now);
    member->clock_ns = ac_larger(clock, member->clock_ns);
    if (has_run && now.parent != self && is_ours(now.parent)) /* for CLONE_PARENT */
        ac_census.members[place_of[now.parent] - 1].due = 1;
    if (now.alive)
        ac_each_child(pid, now.threads, enrol, 0);
    return 1;
}

/* Those that were alive when we came by, and still are, were all alive at one moment. */
static uint64_t count_still_alive(int among)
{
    uint64_t count = 0;
    for (int i = 0; i < among; i++) {
        const struct ac_member *member = &ac_census.members[i];
        struct ac_stat now;
        int64_t clock = member->pid && member->stat.alive ? ac_cpu_clock_ns(member->pid) : -1;
        if (clock >= 0 && (clock == member->clock_ns || member->hidden))
            count++;
        else if (member->pid && member->stat.alive)
            count += ac_read_stat(member->pid, &now) && now.alive;
    }
    return count;
}

/* Returns whether a member is hidden. In a storm the list grows as it is walked, so the walk
 * ends as soon as there are too many. */
static int walk(int from, uint64_t most_alive)
{
    int any_hidden = 0;
    uint64_t next_check = most_alive;
    for (int i = from; i < ac_census.count && !ac_census.crowded; i++) {
        int present = follow(i);
        struct ac_member *member = &ac_census.members[i];
        if (!present) {
            add_own_time(&ac_census.departed, member);
            place_of[member->pid] = 0;
            member->pid = 0;
        } else {
            any_hidden |= member->hidden;
            ac_census.alive += member->stat.alive;
        }
        uint64_t alive = (uint64_t)ac_census.alive;
        if (most_alive && alive > (i + 1 == ac_census.count ? most_alive : next_check)) {
            ac_census.crowded = count_still_alive(i + 1) > most_alive;
            next_check = alive + alive / 2;
        }
    }
    return any_hidden;
}

/* Closes the gaps, in order, and adds up what is left. */
static void sum_up(void)
{
    struct ac_census *census = &ac_census;
    int count = 0;
    census->resident_pages = 0;
    census->living.total_us = census->living.system_us = 0;
    census->reaped_by_living.total_us = census->reaped_by_living.system_us = 0;
    for (int i = 0; i < census->count; i++) {
        const struct ac_member *member = &census->members[i];
        if (!member->pid)
            continue;
        census->resident_pages += member->stat.resident_pages;
        add_own_time(&census->living, member);
        census->reaped_by_living.total_us += member->stat.reaped.total_us;
        census->reaped_by_living.system_us += member->stat.reaped.system_us;
        if (count != i) {
            copy(&census->members[count], member, sizeof *member);
            place_of[member->pid] = count + 1;
        }
        count++;
    }
    census->count = count;
}

/* Ancestors are read first, so that no time is seen both in a child and, once that is reaped,
 * in its parent. `most_alive` is 0 for no limit. */
long ac_take_census(uint64_t most_alive)
{
    if (!self) {
        self = (int)RAW(SYS_getpid);
        capacity = 256;
        place_of = ac_map(AC_PID_LIMIT * sizeof *place_of); /* few pages are touched */
        ac_census.members = ac_map((size_t)capacity * sizeof(struct ac_member));
    }
    if (!place_of || !ac_census.members)
        return -ENOMEM;
    round++;
    ac_census.alive = 0;
    int has_lists = ac_each_child(self, 1, enrol, 0) == 0;
    if ((walk(0, most_alive) || !has_lists) && !ac_census.crowded) {
        int known = ac_census.count;
        ac_each_process(enrol_if_ours, 0);
        walk(known, most_alive);
    }
    sum_up();
    return out_of_memory ? -ENOMEM : 0;
}
