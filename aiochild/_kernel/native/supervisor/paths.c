/* Finds the file that a caller's path means, and pins it.
 *
 * The kernel cannot resolve the path for us. To it, /proc/self would be the keeper, and so would
 * all that leads there, such as /dev/stdout. So we take one name at a time, and follow symlinks
 * ourselves. Each step is made with the caller's rights. */
#include "supervisor.h"

#include <sys/statfs.h>

enum { MOST_SYMLINKS = 40, PROC_MAGIC = 0x9FA0, PROC_ROOT_INODE = 1 };
enum { PIN = O_PATH | O_NOFOLLOW | O_CLOEXEC };

struct walk {
    struct sv_call *call;
    struct sv_place *place; /* its `folder` is where we stand */
    char text[2 * PATH_MAX];
    const char *rest; /* what is left of the text */
    int symlinks;
};

void sv_leave(struct sv_place *place)
{
    sv_close(&place->file);
    sv_close(&place->folder);
}

/* The path by which the file behind `fd` was reached, as it is now. */
long sv_path_of(int fd, char path[PATH_MAX])
{
    long size = sv_result(readlink(sv_link_to(fd).path, path, PATH_MAX));
    if (size < 0 || size == PATH_MAX)
        return size < 0 ? size : -ENAMETOOLONG;
    path[size] = 0;
    return size;
}

/* For a file under /proc/PID, that pid. 0 for a file of no process. -1 for one in another mount
 * of procfs, whose numbers may mean other processes. */
int sv_process_behind(int fd)
{
    struct statfs filesystem;
    struct stat status, proc;
    char path[PATH_MAX];
    if (fstat(fd, &status) < 0 || stat("/proc", &proc) < 0)
        return -1;
    if (status.st_dev != proc.st_dev) /* 9p fails statfs on a symlink, and procfs never does. */
        return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_MAGIC ? -1 : 0;
    if (sv_path_of(fd, path) < 0 || strncmp(path, "/proc", 5) || (path[5] && path[5] != '/'))
        return -1;
    return path[5] ? (int)strtol(path + 6, NULL, 10) : 0;
}

static long move_to(struct walk *walk, long folder)
{
    if (folder < 0)
        return folder;
    sv_close(&walk->place->folder);
    walk->place->folder = (int)folder;
    return 0;
}

static long duplicate(int fd)
{
    return sv_result(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

static bool is_proc_root(int folder)
{
    struct statfs filesystem;
    struct stat status;
    return fstatfs(folder, &filesystem) == 0 && filesystem.f_type == PROC_MAGIC &&
           fstat(folder, &status) == 0 && status.st_ino == PROC_ROOT_INODE;
}

/* What the symlink that the walk has pinned says to the caller. Returns the size. */
static long read_symlink(struct walk *walk, char target[PATH_MAX])
{
    const struct sv_place *place = walk->place;
    bool is_self = !strcmp(place->name, "self"), is_thread = !strcmp(place->name, "thread-self");
    if ((is_self || is_thread) && is_proc_root(place->folder)) {
        const struct sv_status *status = sv_status_of(walk->call);
        if (!status)
            return -ESRCH;
        if (is_self)
            return snprintf(target, PATH_MAX, "%d", status->process);
        return snprintf(target, PATH_MAX, "%d/task/%d", status->process, walk->call->thread);
    }
    /* The kernel does not follow a stranger's link in a folder like /tmp, so ask it first. */
    struct stat status;
    if (fstat(place->folder, &status) == 0 && status.st_mode & S_ISVTX &&
        fstatat(place->folder, place->name, &status, 0) < 0 && errno == EACCES)
        return -EACCES;
    long size = sv_result(readlinkat(place->file, "", target, PATH_MAX));
    return size == 0 ? -ENOENT : size;
}

/* Puts the symlink's target in front of the rest of the path. */
static long follow_symlink(struct walk *walk)
{
    char target[PATH_MAX];
    long size = read_symlink(walk, target);
    if (size < 0)
        return size;
    size_t rest_size = strlen(walk->rest) + 1;
    if ((size_t)size + rest_size > sizeof walk->text)
        return -ENAMETOOLONG;
    memmove(walk->text + size, walk->rest, rest_size);
    walk->rest = memcpy(walk->text, target, (size_t)size);
    sv_close(&walk->place->file);
    return target[0] == '/' ? move_to(walk, duplicate(sv_policy.root)) : 0;
}

/* A link such as /proc/PID/fd/1 has no text to follow: it leads straight to a file. Landlock
 * would keep the caller from those of processes outside the tree, the keeper among them. */
static long jump(struct walk *walk, int process)
{
    struct sv_place *place = walk->place;
    if (process < 0 || !sv_is_member(process))
        return -EACCES;
    sv_close(&place->file);
    return move_to(walk, sv_result(openat(place->folder, place->name, O_PATH | O_CLOEXEC)));
}

/* Ends the walk at what it stands on, which it reached by no entry of a folder. */
static long arrive(struct sv_place *place, bool wants_folder)
{
    sv_close(&place->file);
    place->file = sv_take(&place->folder);
    place->name[0] = 0;
    if (fstat(place->file, &place->status) < 0)
        return -errno;
    return wants_folder && !S_ISDIR(place->status.st_mode) ? -ENOTDIR : 0;
}

enum { GO_ON = 1 };

/* Takes the next name of the path. Returns GO_ON, 0 at the end, or an error. */
static long step(struct walk *walk, int flags)
{
    struct sv_place *place = walk->place;
    bool ends_in_slash = walk->rest[0] == '/';
    walk->rest += strspn(walk->rest, "/");
    size_t size = strcspn(walk->rest, "/");
    if (size == 0)
        return arrive(place, ends_in_slash);
    if (size > NAME_MAX)
        return -ENAMETOOLONG;
    memcpy(place->name, walk->rest, size);
    place->name[size] = 0;
    walk->rest += size;
    ends_in_slash = walk->rest[0] == '/';
    bool is_last = !walk->rest[strspn(walk->rest, "/")];

    if (!is_last || !strcmp(place->name, ".") || !strcmp(place->name, "..")) {
        long folder = sv_result(openat(place->folder, place->name, PIN | O_DIRECTORY));
        if (folder != -ENOTDIR) /* which a symlink gives too */
            return folder < 0 ? folder : move_to(walk, folder) + GO_ON;
    } else if (sv_is_shared_memory(place->folder, place->name)) {
        long result = move_to(walk, duplicate(sv_policy.shared_memory));
        if (result < 0)
            return result;
        place->is_redirected = true;
    }

    place->file = openat(place->folder, place->name, PIN);
    if (place->file < 0 ? errno != ENOENT || !is_last : fstat(place->file, &place->status) < 0)
        return -errno;
    bool follows = !(flags & SV_ENTRY) && (ends_in_slash || !(flags & AT_SYMLINK_NOFOLLOW));
    if (place->file >= 0 && S_ISLNK(place->status.st_mode) && (follows || !is_last)) {
        if (++walk->symlinks > MOST_SYMLINKS)
            return -ELOOP;
        int process = sv_process_behind(place->file);
        long result = process ? jump(walk, process) : follow_symlink(walk);
        return result < 0 ? result : GO_ON;
    }
    bool is_no_folder = place->file >= 0 && !S_ISDIR(place->status.st_mode);
    if (!is_last || (ends_in_slash && is_no_folder && !(flags & SV_ENTRY)))
        return -ENOTDIR;
    if (ends_in_slash)
        strcat(place->name, "/");
    return 0;
}

/* Resolves our copy of a path. It succeeds with no `file` if only the last name is missing. */
long sv_walk(struct sv_call *call, int at, const char *text, int flags, struct sv_place *place)
{
    struct walk walk;
    walk.call = call;
    walk.place = place;
    walk.symlinks = 0;
    if (strlen(text) >= PATH_MAX)
        return -ENAMETOOLONG;
    if (!text[0] && !(flags & AT_EMPTY_PATH))
        return -ENOENT;
    walk.rest = strcpy(walk.text, text);
    long result =
        move_to(&walk, text[0] == '/' ? duplicate(sv_policy.root) : sv_pin_descriptor(call, at));
    if (result < 0)
        return result;
    while ((result = step(&walk, flags)) == GO_ON) {
    }
    return result;
}

long sv_find(struct sv_call *call, struct sv_path path, struct sv_place *place)
{
    char text[PATH_MAX];
    if (path.flags & SV_DESCRIPTOR)
        return path.at < 0 ? -EBADF : sv_walk(call, path.at, "", AT_EMPTY_PATH, place);
    long result = sv_read_string(call, path.address, text, sizeof text);
    return result < 0 ? result : sv_walk(call, path.at, text, path.flags, place);
}

static bool is_deleted(const char *name)
{
    const char *suffix = strrchr(name, ' ');
    return suffix && !strcmp(suffix, " (deleted)");
}

static long open_parent_by_path(const struct sv_place *place, char entry_name[NAME_MAX + 2])
{
    char path[PATH_MAX];
    long result = sv_path_of(place->file, path);
    if (result < 0 || path[0] != '/')
        return result < 0 ? result : -ENOENT;
    char *name = strrchr(path, '/');
    *name++ = 0;
    SV_OWNED folder = openat(sv_policy.root, path[0] ? path + 1 : ".", PIN | O_DIRECTORY);
    /* The path may be of another mount namespace, or out of date, so the folder must agree. */
    struct stat entry;
    bool is_there = folder >= 0 && fstatat(folder, name, &entry, AT_SYMLINK_NOFOLLOW) == 0 &&
                    entry.st_dev == place->status.st_dev && entry.st_ino == place->status.st_ino;
    bool was_there = folder >= 0 && is_deleted(name) && fstat(folder, &entry) == 0 &&
                     entry.st_dev == place->status.st_dev;
    if (!is_there && !was_there)
        return -ENOENT;
    if (!is_there)
        *strrchr(name, ' ') = 0;
    snprintf(entry_name, NAME_MAX + 2, "%.*s", NAME_MAX, name);
    return sv_take(&folder);
}

/* The folder that holds a place's file, or held it until it was deleted. `name` gets the file's
 * name there. That is empty for a folder which no entry led to. */
long sv_open_parent(const struct sv_place *place, char name[NAME_MAX + 2])
{
    enum { TRIES = 4 }; /* since the file may be renamed meanwhile */
    strcpy(name, place->folder >= 0 ? place->name : "");
    if (place->folder >= 0)
        return duplicate(place->folder);
    SV_INSPECTING;
    long folder = S_ISDIR(place->status.st_mode) ? sv_result(openat(place->file, "..", PIN)) : -1;
    for (int tries = 0; folder < 0 && tries < TRIES; tries++)
        folder = open_parent_by_path(place, name);
    return folder;
}
