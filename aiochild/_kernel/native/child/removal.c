/* Removes a folder that a sandboxed tree has used, whatever it left there: folders that nobody
 * may enter, symlinks to the outside, or a million levels. The keeper does this, and so does the
 * host if the keeper was killed. The rules of child.c apply.
 *
 * It follows no symlink and never goes up by "..", so a process that is still moving things about
 * cannot lead it outside. */
#include "native.h"

enum { DEEPEST = 8 }; /* a folder below this is moved to the top, and emptied on a later pass */

struct removal {
    int top, depth;
    uint32_t changes, names_used;
};

/* Opens a folder, first giving its owner back any right that the tree took away. */
static long open_folder(int parent, const char *name)
{
    long place = RAW(SYS_openat, parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (place < 0)
        return place;
    if (RAW(SYS_faccessat, place, ".", R_OK | W_OK | X_OK) < 0) {
        char path[AC_FD_PATH_SIZE];
        RAW(SYS_fchmodat, AT_FDCWD, ac_fd_path(path, (int)place), 0700);
    }
    long folder = RAW(SYS_openat, place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    RAW(SYS_close, place);
    return folder;
}

static long move_to_top(int folder, const char *name, struct removal *removal)
{
    enum { NO_REPLACE = 1 };
    char number[16];
    long result;
    do {
        *ac_format_number(number, removal->names_used++) = 0;
        result = RAW(SYS_renameat2, folder, name, removal->top, number, NO_REPLACE);
    } while (result == -EEXIST);
    return result;
}

/* It returns 0 even if the entry stays, so that the others still go. */
static long remove_entry(int folder, const char *name, void *context)
{
    struct removal *removal = context;
    long result = RAW(SYS_unlinkat, folder, name, 0);
    long inner = result == -EISDIR ? open_folder(folder, name) : -1;
    if (inner >= 0 && removal->depth == DEEPEST) {
        result = move_to_top(folder, name, removal);
    } else if (inner >= 0) {
        removal->depth++;
        ac_each_entry((int)inner, remove_entry, removal);
        removal->depth--;
        result = RAW(SYS_unlinkat, folder, name, AT_REMOVEDIR);
    }
    if (inner >= 0)
        RAW(SYS_close, inner);
    removal->changes += result == 0;
    return 0;
}

void ac_remove_tree(const char *path)
{
    struct removal removal = {-1, 0, 1, 0};
    while (removal.changes && RAW(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR) == -ENOTEMPTY) {
        removal.changes = 0;
        if ((removal.top = (int)open_folder(AT_FDCWD, path)) < 0)
            return;
        ac_each_entry(removal.top, remove_entry, &removal);
        RAW(SYS_close, removal.top);
    }
}
