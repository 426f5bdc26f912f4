/* The tree's resident memory, with each shared page counted once. */
#include "keeper.h"

#ifdef SYS_setfsuid32 /* on 32-bit CPUs the plain calls take 16-bit ids */
enum { SET_FILES_GID = SYS_setfsgid32, SET_FILES_UID = SYS_setfsuid32 };
#else
enum { SET_FILES_GID = SYS_setfsgid, SET_FILES_UID = SYS_setfsuid };
#endif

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

/* Root in a container may not trace, but may read what it could as that process's user. */
static void read_as_its_user(int pid, const char *name, char *text, size_t capacity)
{
    if (ac_read_proc(pid, name, text, capacity) != -EACCES)
        return;
    ac_read_proc(pid, "status", text, capacity);
    int64_t user = ac_value_after(text, "Uid:\t"), group = ac_value_after(text, "Gid:\t");
    long own_group = RAW(SET_FILES_GID, group), own_user = RAW(SET_FILES_UID, user);
    ac_read_proc(pid, name, text, capacity);
    RAW(SET_FILES_UID, own_user);
    RAW(SET_FILES_GID, own_group);
}

/* A process that is not dumpable keeps its shares secret, and is charged for all it maps. */
static void read_share(struct ac_member *member, int64_t page_size)
{
    char text[512];
    struct ac_stat now;
    member->share = 0;
    if (!member->stat.alive || borrows_memory(member) || !ac_read_stat(member->pid, &now))
        return;
    read_as_its_user(now.thread, "smaps_rollup", text, sizeof text);
    int64_t kib = ac_value_after(text, "Pss:");
    member->share = kib < 0 ? now.resident_pages * page_size : kib * 1024;
    member->pages_at_share = now.resident_pages;
    /* An earlier one may have been charged in full for a page that this one has mapped since. */
    if (member != ac_census.members && ac_read_stat(member->pid, &now)) {
        int64_t gained = ac_larger(now.resident_pages - member->stat.resident_pages, 0);
        member->share = now.alive ? ac_larger(member->share - gained * page_size / 2, 0) : 0;
        member->pages_at_share = ac_larger(member->pages_at_share, now.resident_pages);
    }
}

/* In bytes, for the members of the last census. The kernel walks every page for this. */
int64_t ac_measure_memory(int64_t page_size)
{
    int64_t total = 0;
    for (int i = 0; i < ac_census.count; i++)
        read_share(&ac_census.members[i], page_size);
    /* What one has let go of since, by an exit or an exec, may be in a later one's share too. */
    for (int i = 0; i < ac_census.count; i++) {
        const struct ac_member *member = &ac_census.members[i];
        struct ac_stat now;
        if (member->share && ac_read_stat(member->pid, &now)) {
            int64_t released = ac_larger(member->pages_at_share - now.resident_pages, 0);
            total += ac_larger(member->share - released * page_size, 0);
        }
    }
    return total;
}
