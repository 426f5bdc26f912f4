/* Makes, removes, links and renames the entries of folders, where Landlock grants none of that:
 * in a `write` folder that has an exception, and in the tree's /dev/shm. Landlock guards all of
 * these calls, so whatever is not ours to do continues.
 *
 * We judge an entry and then act on its name, in a pinned folder. The name cannot come to mean a
 * protected file in between, since those can be neither moved nor linked. */
#include "supervisor.h"

/* Whether an entry may be made, replaced or removed. Reports it if not. */
static bool may_change(const struct sv_place *place, int rights)
{
    /* A folder that `write` names is writable, but its entry belongs to the folder above. */
    struct sv_place entry = *place;
    entry.file = -1;
    if (rights & SV_WRITE && !(rights & SV_PINNED) &&
        (place->file < 0 || sv_rights(&entry) & SV_WRITE))
        return true;
    sv_report_file(AC_DENIED_WRITE, place);
    return false;
}

static bool is_ours(const struct sv_place *place, int rights)
{
    return place->is_redirected || rights & SV_SERVED;
}

/* Returns 0 if it is for us to change the entry, and else SV_CONTINUE. */
long sv_judge_entry(const struct sv_place *place)
{
    int rights = sv_rights(place);
    return may_change(place, rights) && is_ours(place, rights) ? 0 : SV_CONTINUE;
}

/* False if the call can only fail, whatever the policy. The kernel then gives the error. */
static bool find_entry(struct sv_call *call, struct sv_path path, struct sv_place *place)
{
    path.flags |= SV_ENTRY;
    return sv_find(call, path, place) == 0 && place->folder >= 0;
}

/* Returns 0 if it is for us to make the entry, and else the answer to the call. */
static long prepare_new(struct sv_call *call, struct sv_path path, struct sv_place *place)
{
    if (!find_entry(call, path, place))
        return SV_CONTINUE;
    if (place->file >= 0)
        return -EEXIST;
    long result = sv_judge_entry(place);
    if (result == 0 && place->is_redirected)
        return -EACCES; /* the tree's /dev/shm holds plain files only */
    return result < 0 ? result : sv_use_umask(call);
}

long sv_make_folder(struct sv_call *call, struct sv_path path, mode_t mode)
{
    SV_PLACE(place);
    long result = prepare_new(call, path, &place);
    return result < 0 ? result : sv_result(mkdirat(place.folder, place.name, mode));
}

long sv_make_node(struct sv_call *call, struct sv_path path, mode_t mode)
{
    if (S_ISCHR(mode) || S_ISBLK(mode))
        return SV_CONTINUE; /* Landlock refuses devices everywhere */
    SV_PLACE(place);
    long result = prepare_new(call, path, &place);
    return result < 0 ? result : sv_result(mknodat(place.folder, place.name, mode, 0));
}

long sv_make_symlink(struct sv_call *call, uint64_t target, struct sv_path path)
{
    char text[PATH_MAX];
    SV_PLACE(place);
    long result = prepare_new(call, path, &place);
    if (result < 0 || (result = sv_read_string(call, target, text, sizeof text)) < 0)
        return result;
    return sv_result(symlinkat(text, place.folder, place.name));
}

long sv_make_link(struct sv_call *call, struct sv_path from, struct sv_path to)
{
    SV_PLACE(source);
    SV_PLACE(target);
    if (sv_find(call, from, &source) < 0 || !find_entry(call, to, &target))
        return SV_CONTINUE;
    if (source.file < 0 || target.file >= 0)
        return source.file < 0 ? -ENOENT : -EEXIST;
    int source_rights = sv_rights(&source), target_rights = sv_rights(&target);
    if (!may_change(&target, target_rights))
        return SV_CONTINUE;
    if (!is_ours(&source, source_rights) && !is_ours(&target, target_rights))
        return SV_CONTINUE;
    /* A new name would make the file writable. Landlock says the same, and programs then copy. */
    if (!(source_rights & SV_WRITE))
        return -EXDEV;
    const struct sv_link link = sv_link_to(source.file);
    return sv_result(linkat(AT_FDCWD, link.path, target.folder, target.name, AT_SYMLINK_FOLLOW));
}

/* Whether the place is a folder that the caller may list, and that has more than "." and "..". */
static bool is_visibly_filled(const struct sv_place *place)
{
    enum { SIZE_OF_DOTS = 2 * 24 }; /* the records that getdents64 gives for "." and ".." */
    char records[SIZE_OF_DOTS + 2 * NAME_MAX];
    if (place->file < 0 || !(sv_rights(place) & SV_READ))
        return false;
    SV_OWNED folder = openat(place->file, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && RAW(SYS_getdents64, folder, records, sizeof records) > SIZE_OF_DOTS;
}

long sv_remove(struct sv_call *call, struct sv_path path, int flags)
{
    SV_PLACE(place);
    if (!find_entry(call, path, &place))
        return SV_CONTINUE;
    /* git prunes a file's parents until one is not empty. No policy would let that last call
     * succeed, so it is no denial. */
    if (flags & AT_REMOVEDIR && is_visibly_filled(&place))
        return -ENOTEMPTY;
    long result = place.file < 0 ? -ENOENT : sv_judge_entry(&place);
    return result < 0 ? result : sv_result(unlinkat(place.folder, place.name, flags));
}

long sv_rename(struct sv_call *call, struct sv_path from, struct sv_path to, unsigned flags)
{
    enum { WHITEOUT = 4 }; /* it makes a device */
    SV_PLACE(source);
    SV_PLACE(target);
    if (flags & WHITEOUT || !find_entry(call, from, &source) || !find_entry(call, to, &target))
        return SV_CONTINUE;
    if (source.file < 0)
        return -ENOENT;
    int source_rights = sv_rights(&source), target_rights = sv_rights(&target);
    if (!may_change(&source, source_rights) || !may_change(&target, target_rights))
        return SV_CONTINUE;
    if (!is_ours(&source, source_rights) && !is_ours(&target, target_rights))
        return SV_CONTINUE;
    if (source.is_redirected != target.is_redirected)
        return -EXDEV;
    return RAW(SYS_renameat2, source.folder, source.name, target.folder, target.name, flags);
}
