/* The list of the tree's processes, kept from one sample to the next.
 *
 * A process that has not run has neither forked nor grown, and its CPU clock says so for a
 * small part of what /proc would cost. Nothing here signals, so a mistake harms no stranger. */
#include "watch.h"

#include <sys/wait.h>

#ifdef SYS_setfsuid32 /* on 32-bit CPUs the plain calls take 16-bit ids */
enum { SET_FILES_GID = SYS_setfsgid32, SET_FILES_UID = SYS_setfsuid32 };
#else
enum { SET_FILES_GID = SYS_setfsgid, SET_FILES_UID = SYS_setfsuid };
#endif

/* An idle process can still be given children and pages, so each is read once in this many
 * updates, whatever its clock says. */
enum { ROUNDS = 32 };

struct ac_tree ac_tree;

static const struct ac_limits *limits;
static int *place_of; /* by pid: its index among the members, plus 1 */
static int capacity, keeper, out_of_memory;
static unsigned updates;

/* ---- Reading one member ---- */

/* The text is good until the next call. The lines that we want follow the list of groups,
 * which can have 65,536 numbers. */
static const char *read_status(int pid)
{
    static char text[768 * 1024];
    ac_read_proc(pid, "status", text, sizeof text);
    return text;
}

void ac_read_resident(int thread, struct ac_resident *resident)
{
    const char *status = read_status(thread);
    resident->shmem = ac_size_after(status, "RssShmem:");
    resident->files = ac_size_after(status, "RssFile:");
    /* Not RssAnon, which gVisor lacks. */
    int64_t all = ac_size_after(status, "VmRSS:");
    resident->anonymous = ac_excess(all, resident->shmem + resident->files);
    resident->page_tables = ac_size_after(status, "VmPTE:");
    resident->highest = ac_size_after(status, "VmHWM:");
}

/* Calls `read`, and if that gives -EACCES, calls it again with the member's ids. Root in a
 * container may not inspect another user's process, but may pose as that user. */
long ac_read_as_owner(struct ac_member *member, long (*read)(struct ac_member *))
{
    long result = read(member);
    if (result != -EACCES)
        return result;
    const char *status = read_status(member->pid);
    int64_t user = ac_value_after(status, "Uid:"), group = ac_value_after(status, "Gid:");
    long own_group = RAW(SET_FILES_GID, group), own_user = RAW(SET_FILES_UID, user);
    result = read(member);
    RAW(SET_FILES_UID, own_user);
    RAW(SET_FILES_GID, own_group);
    return result;
}

long ac_read_io(int pid, int64_t *figures)
{
    char text[256];
    long size = ac_read_proc(pid, "io", text, sizeof text);
    ac_raise(&figures[AC_DIRTIED], ac_value_after(text, "write_bytes:"));
    ac_raise(&figures[AC_CANCELLED], ac_value_after(text, "cancelled_write_bytes:"));
    ac_raise(&figures[AC_SENT], ac_value_after(text, "wchar:"));
    return size;
}

/* The kernel's figures include the children that the member has reaped. So we take what is new
 * for the member's own only if it has reaped none since the last reading. */
static long read_writes(struct ac_member *member)
{
    int64_t before[AC_IO_FIGURES];
    struct ac_stat after;
    ac_copy(before, member->io, sizeof before);
    long size = ac_read_io(member->pid, member->io);
    if (size <= 0)
        return size;
    if (member->io[AC_DIRTIED] && ac_read_stat(member->pid, &after) &&
        after.reaped_faults == member->reaped_faults_then)
        for (int i = 0; i < AC_IO_FIGURES; i++)
            member->own_io[i] += member->io[i] - before[i];
    member->reaped_faults_then = member->stat.reaped_faults;
    return size;
}

/* Adds what the member has used, without the children that it has reaped. */
void ac_add_own_use(int64_t *figures, const struct ac_member *member)
{
    figures[AC_CPU_US] += ac_larger(member->clock_ns / 1000, member->stat.own.total_us);
    figures[AC_SYSTEM_US] += member->stat.own.system_us;
    figures[AC_FAULTS] += member->stat.faults;
    for (int i = 0; i < AC_IO_FIGURES; i++)
        figures[i] += member->own_io[i];
}

/* A helper is one of our own programs inside the tree, such as a keeper below this one. */
int ac_is_helper(const struct ac_member *member)
{
    return (uint32_t)member->level <= limits->helper_levels;
}

/* ---- The list ---- */

static int make_room(void)
{
    enum { MAY_MOVE = 1 };
    size_t size = (size_t)capacity * sizeof(struct ac_member);
    if (ac_tree.count < capacity)
        return 1;
    long address = RAW(SYS_mremap, ac_tree.members, size, 2 * size, MAY_MOVE);
    if ((unsigned long)address > -4096UL)
        return 0;
    ac_tree.members = (struct ac_member *)address;
    capacity *= 2;
    return 1;
}

static struct ac_member *find(int pid)
{
    return pid > 0 && pid < AC_PID_LIMIT && place_of[pid] ? &ac_tree.members[place_of[pid] - 1] : 0;
}

static void add(int pid, void *unused)
{
    (void)unused;
    if (find(pid))
        return;
    if (!make_room()) {
        out_of_memory = 1;
        return;
    }
    struct ac_member *member = &ac_tree.members[ac_tree.count];
    ac_clear(member, sizeof *member);
    member->pid = pid;
    member->level = pid == ac_keeper.message.pid ? 1 : AC_PID_LIMIT; /* until its parent is known */
    member->due = 1;
    member->stat.born = -1;
    place_of[pid] = ++ac_tree.count;
    ac_tree.is_active = 1;
}

static int is_ours(int parent)
{
    return parent == keeper || find(parent);
}

static void add_if_ours(int pid, void *unused)
{
    if (pid < AC_PID_LIMIT && !find(pid) && is_ours(ac_parent_of(pid)))
        add(pid, unused);
}

/* A process that only computes keeps its sizes, and writes nothing. System time is counted in
 * ticks, so a few writes may show only later. */
static int has_used_the_kernel(const struct ac_stat *before, const struct ac_stat *now)
{
    return now->faults != before->faults || now->reaped_faults != before->reaped_faults ||
           now->resident_pages != before->resident_pages ||
           now->own.system_us != before->own.system_us;
}

/* Reads a member again, and adds its new children, which may move the list.
 * Returns 0 if the member is gone. */
static int follow(int index)
{
    struct ac_member *member = &ac_tree.members[index];
    int pid = member->pid;
    int64_t clock = ac_cpu_clock_ns(pid);
    int has_run = clock < 0 || clock != member->clock_ns;
    if (!has_run && !member->due && ((unsigned)index + updates) % ROUNDS)
        return 1;
    ac_tree.is_active |= has_run && !ac_is_helper(member);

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
    int is_new = member->stat.born < 0;
    if (is_new ? !is_ours(now.parent) : now.born != member->stat.born)
        return 0; /* the number has gone to another process */
    int has_changed = has_used_the_kernel(&member->stat, &now);
    ac_copy(&member->stat, &now, sizeof now);
    ac_raise(&member->clock_ns, clock);
    if (has_changed)
        ac_read_resident(now.thread, &member->resident);
    if (has_changed || (has_run && limits->max_disk))
        ac_read_as_owner(member, read_writes);

    struct ac_member *parent = find(now.parent);
    if (parent && is_new)
        member->level = parent->level + 1;
    if (parent && has_run) /* CLONE_PARENT gives a child to a parent that has not run */
        parent->due = 1;
    if (now.alive)
        ac_each_child(pid, now.threads, add, 0);
    return 1;
}

static int counts_as_alive(const struct ac_member *member)
{
    return member->pid && member->stat.alive && !ac_is_helper(member);
}

/* A walk takes time, so it can count a process and then its successor. But members that were
 * alive when the walk came by, and still are, were all alive at one moment. */
static uint64_t count_still_alive(int among)
{
    uint64_t count = 0;
    for (int i = 0; i < among; i++) {
        const struct ac_member *member = &ac_tree.members[i];
        struct ac_stat now;
        if (!counts_as_alive(member))
            continue;
        int64_t clock = ac_cpu_clock_ns(member->pid);
        if (clock >= 0 && (clock == member->clock_ns || member->hidden))
            count++;
        else
            count += ac_read_stat(member->pid, &now) && now.alive;
    }
    return count;
}

/* Follows the members from index `from` on, and returns whether any is hidden. In a fork storm
 * the list grows as it is walked, so the walk ends as soon as there are too many. */
static int walk(int from)
{
    const uint64_t limit = limits->max_processes;
    uint64_t next_check = limit;
    int any_hidden = 0;
    for (int i = from; i < ac_tree.count && !ac_tree.crowded; i++) {
        int is_present = follow(i);
        struct ac_member *member = &ac_tree.members[i];
        if (is_present) {
            any_hidden |= member->hidden;
            ac_tree.alive += counts_as_alive(member);
        } else {
            ac_add_own_use(ac_tree.departed, member);
            ac_tree.is_active = 1;
            place_of[member->pid] = 0;
            member->pid = 0;
        }
        uint64_t alive = (uint64_t)ac_tree.alive;
        if (limit && alive > (i + 1 == ac_tree.count ? limit : next_check)) {
            ac_tree.crowded = count_still_alive(i + 1) > limit;
            next_check = alive + alive / 2;
        }
    }
    return any_hidden;
}

static void close_gaps(void)
{
    int count = 0;
    for (int i = 0; i < ac_tree.count; i++) {
        const struct ac_member *member = &ac_tree.members[i];
        if (!member->pid)
            continue;
        if (count != i) {
            ac_copy(&ac_tree.members[count], member, sizeof *member);
            place_of[member->pid] = count + 1;
        }
        count++;
    }
    ac_tree.count = count;
}

void ac_members_begin(const struct ac_limits *wanted)
{
    limits = wanted;
    keeper = (int)RAW(SYS_getpid);
}

static int has_children(void)
{
    char unused[128]; /* a siginfo_t */
    return RAW(SYS_waitid, P_ALL, 0, unused, WEXITED | WNOHANG | WNOWAIT | __WALL) != -ECHILD;
}

/* Whether an update could find anything new. It costs a small part of one. */
int ac_any_member_has_run(void)
{
    for (int i = 0; i < ac_tree.count; i++)
        if (ac_cpu_clock_ns(ac_tree.members[i].pid) != ac_tree.members[i].clock_ns)
            return 1;
    return 0;
}

/* Brings the list up to date. Ancestors are read first, so that nothing is seen both in a child
 * and, once that is reaped, in its parent. Returns -ENOMEM if the list could not hold all. */
long ac_update_members(void)
{
    ac_tree.alive = ac_tree.is_active = 0;
    if (!ac_tree.count && !has_children()) /* most runs end before the first sample */
        return 0;
    if (!capacity) {
        capacity = 256;
        place_of = ac_map(AC_PID_LIMIT * sizeof *place_of); /* few pages are touched */
        ac_tree.members = ac_map((size_t)capacity * sizeof(struct ac_member));
    }
    if (!place_of || !ac_tree.members)
        return -ENOMEM;
    updates++;
    int has_lists_of_children = ac_each_child(keeper, 1, add, 0) == 0;
    if ((walk(0) || !has_lists_of_children) && !ac_tree.crowded) {
        int known = ac_tree.count;
        ac_each_process(add_if_ours, 0);
        walk(known);
    }
    close_gaps();
    return out_of_memory ? -ENOMEM : 0;
}
