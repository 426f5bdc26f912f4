/* The folders that a sandboxed tree has to itself. The keeper makes them and removes them, since
 * it outlives a host that is killed. */
#include "watch.h"

#include <sys/stat.h>

static struct ac_block *plan_block;
static int tmpfs = -1; /* the tree's /dev/shm under namespaces, once the child has sent it */

static const char *path_of(const struct ac_folder *folder)
{
    return (const char *)(folder + 1);
}

static long make(struct ac_folder *folder, const struct ac_identity *ids)
{
    long result = RAW(SYS_mkdirat, AT_FDCWD, path_of(folder), 0700);
    if (result < 0)
        return folder->is_shared_memory ? 0 : result;
    folder->is_made = 1;
    if (!ids)
        return 0;
    return RAW(SYS_fchownat, AT_FDCWD, path_of(folder), ids->uid, ids->gid, AT_SYMLINK_NOFOLLOW);
}

static void receive_tmpfs(int socket)
{
    char byte;
    size_t count = 1;
    ac_receive_rights(socket, &byte, 1, &tmpfs, &count);
    ac_keeper_unwatch(socket);
}

void ac_folders_make(struct ac_block *block)
{
    const struct ac_identity *ids = ac_record(block, AC_RECORD_IDENTITY);
    int index = 0;
    plan_block = block;
    AC_EACH(struct ac_folder, folder, block, AC_RECORD_FOLDER)
        ac_keeper_need(AC_STEP_FOLDER, make(folder, ids), index++);
    const int from_child = ac_handed(block, AC_FD_SHARED_MEMORY_RECEIVER);
    if (from_child >= 0)
        ac_keeper_watch(from_child, receive_tmpfs);
}

void ac_folders_remove(void)
{
    if (!plan_block)
        return;
    const int32_t news = AC_CLEARING_UP;
    int has_told = 0;
    AC_EACH(const struct ac_folder, folder, plan_block, AC_RECORD_FOLDER) {
        if (!folder->is_made || RAW(SYS_unlinkat, AT_FDCWD, path_of(folder), AT_REMOVEDIR) == 0)
            continue;
        if (!has_told++)
            ac_keeper_send(&news, sizeof news, -1);
        ac_remove_tree(path_of(folder));
    }
}

/* ---- The size of the tree's /dev/shm ---- */

#if AC_CAN_FILTER /* where libc's struct stat is the kernel's */

static long add_size(int folder, const char *name, void *total)
{
    struct stat status;
    if (RAW(SYS_newfstatat, folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        *(int64_t *)total += status.st_blocks * 512;
    return 0;
}

/* The supervisor's folder holds plain files only. */
static int64_t size_of_folder(const char *path)
{
    int64_t total = 0;
    long folder = ac_open(path, O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        ac_each_entry((int)folder, add_size, &total);
        RAW(SYS_close, folder);
    }
    return total;
}

static int64_t size_of_tmpfs(void)
{
    struct {
        int64_t type, block_size, blocks, free_blocks, unused[11];
    } usage; /* the kernel's struct statfs */
    if (tmpfs < 0 || RAW(SYS_fstatfs, tmpfs, &usage) < 0)
        return 0;
    return (usage.blocks - usage.free_blocks) * usage.block_size;
}

int64_t ac_shared_memory_size(void)
{
    AC_EACH(const struct ac_folder, folder, plan_block, AC_RECORD_FOLDER)
        if (folder->is_shared_memory)
            return size_of_folder(path_of(folder));
    return size_of_tmpfs();
}

#else

int64_t ac_shared_memory_size(void)
{
    return 0;
}

#endif
