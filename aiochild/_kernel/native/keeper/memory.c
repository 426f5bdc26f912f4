/* Measures the memory that the tree holds, and that the kernel cannot take back: anonymous
 * pages, page tables and shared memory. A page counts once, however many members map it.
 *
 * Members are read one after another while they run. Where that leaves a doubt the figure errs
 * downwards, since the next measurement can make up for that, and nothing undoes a kill. */
#include "watch.h"

static int64_t mapped_shmem; /* summed over the members that have been read */

static int lies_between(int64_t value, int64_t one, int64_t other)
{
    return (value >= one && value <= other) || (value >= other && value <= one);
}

/* After vfork or posix_spawn, a child shows all of its parent's memory as its own. */
static int borrows_memory(const struct ac_member *member)
{
    enum { SAME_MEMORY = 1 };
    int parent = member->stat.parent;
    if (!member->stat.unexeced)
        return 0;
    long order = RAW(SYS_kcmp, member->pid, parent, SAME_MEMORY);
    if (order >= 0)
        return order == 0;
    /* Containers refuse kcmp. A real fork differs at once, as it maps its files afresh. */
    struct ac_stat before, child, after;
    return ac_read_stat(parent, &before) && ac_read_stat(member->pid, &child) &&
           ac_read_stat(parent, &after) &&
           lies_between(child.address_space, before.address_space, after.address_space) &&
           lies_between(child.resident_pages, before.resident_pages, after.resident_pages);
}

/* Has the kernel walk the member's pages, and divide each among the processes that map it. */
static long read_share(struct ac_member *member)
{
    char text[2048];
    long size = ac_read_proc(member->stat.thread, "smaps_rollup", text, sizeof text);
    if (ac_value_after(text, "Pss_Anon:") < 0)
        return size < 0 ? size : -ENOENT; /* before Linux 5.3 */
    /* The kernel may drop pages that were given up by MADV_FREE, though they are resident. */
    member->lazily_freed = ac_size_after(text, "LazyFree:");
    member->share = ac_excess(ac_size_after(text, "Pss_Anon:"), member->lazily_freed);
    member->exclusive = ac_smaller(ac_size_after(text, "Private_Dirty:"), member->share);
    mapped_shmem += ac_size_after(text, "Pss_Shmem:");
    ac_find_shmem(member);
    return size;
}

/* The kernel does not say what a process shares if that process is not dumpable. But a fork
 * starts with no page of its own, and takes a fault for each that it copies or adds. */
static void estimate_share(struct ac_member *member, int64_t page_size)
{
    const int64_t anonymous = member->resident.anonymous;
    const int parent = member->stat.parent;
    member->share = anonymous;
    if (!member->stat.unexeced)
        return;
    member->share = ac_smaller(member->stat.faults * page_size, anonymous);
    /* A huge page takes only one fault, but makes the fork larger than it was, or its parent is. */
    ac_raise(&member->share, anonymous - member->least_anonymous);
    struct ac_resident parents;
    ac_read_resident(parent, &parents);
    if (parents.anonymous && parent != RAW(SYS_getpid))
        ac_raise(&member->share, anonymous - parents.anonymous);
}

/* `inherited` is what an adopted child shared with the fork server at first, which is free. */
void ac_measure_memory(struct ac_held *held, int64_t page_size, int64_t inherited)
{
    int64_t secret_shmem = 0;
    mapped_shmem = 0;
    for (int i = 0; i < ac_tree.count; i++) {
        struct ac_member *member = &ac_tree.members[i];
        struct ac_stat now;
        member->share = member->exclusive = member->resident_pages_then = 0;
        if (!member->stat.alive || borrows_memory(member) || !ac_read_stat(member->pid, &now))
            continue;
        member->resident_pages_then = now.resident_pages;
        if (ac_read_as_owner(member, read_share) < 0) {
            estimate_share(member, page_size);
            ac_raise(&secret_shmem, member->resident.shmem);
        }
    }

    int64_t shares = 0, exclusive = 0, most_shared = 0, largest = 0, page_tables = 0;
    for (int i = 0; i < ac_tree.count; i++) {
        const struct ac_member *member = &ac_tree.members[i];
        struct ac_stat now;
        if (!member->resident_pages_then || !ac_read_stat(member->pid, &now) || !now.resident_pages)
            continue;
        /* What a member has let go of since, as by an exec, may be in a later one's share too. */
        int64_t released = ac_excess(member->resident_pages_then, now.resident_pages) * page_size;
        int64_t shrunk = ac_excess(member->stat.resident_pages, now.resident_pages) * page_size;
        int64_t anonymous = ac_excess(member->resident.anonymous, member->lazily_freed + shrunk);
        shares += ac_excess(member->share, released);
        exclusive += ac_excess(member->exclusive, released);
        if (member->exclusive)
            ac_raise(&most_shared, anonymous - member->exclusive);
        ac_raise(&largest, anonymous);
        page_tables += member->resident.page_tables;
    }

    /* The shares are exact, unless a member is not dumpable or shares pages with a fork server.
     * Then each of these is a lower bound. */
    int64_t anonymous = ac_excess(ac_larger(shares, largest), inherited);
    if (inherited)
        ac_raise(&anonymous, exclusive + ac_excess(most_shared, inherited));
    /* These three may have the same files. The last is a sandbox's own /dev/shm. */
    held->shmem = ac_larger(ac_charge_shmem(mapped_shmem), secret_shmem);
    ac_raise(&held->shmem, ac_shared_memory_size());
    held->total = anonymous + page_tables + held->shmem;
}
