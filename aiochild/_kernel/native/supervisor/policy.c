/* What the sandbox allows at a place. As in Landlock, a rule marks an inode, and holds for all
 * that lies beneath it. So no spelling of a path, and no second mount, can mislead it. */
#include "supervisor.h"

#include <sys/sysmacros.h>

struct sv_policy sv_policy = {.root = -1, .shared_memory = -1, .channel = -1};

struct identity {
    dev_t device;
    ino_t inode;
};

struct mark {
    struct identity identity; /* all zeros while there is no such file */
    int grants;
    int withholds; /* rights that marks further up cannot give */
    char *path;    /* of an exception, which is looked up again in case the host replaces it */
};

static struct mark *marks;
static size_t mark_count;
static struct identity real_shared_memory;

static struct identity identity_of(const struct stat *status)
{
    return (struct identity){status->st_dev, status->st_ino};
}

static bool is_same(struct identity one, struct identity other)
{
    return one.device == other.device && one.inode == other.inode;
}

/* Paths of the policy are absolute, and the child may have a root of its own. */
static const char *from_root(const char *path)
{
    path += strspn(path, "/");
    return path[0] ? path : ".";
}

static long add_mark(struct mark mark)
{
    struct mark *larger = realloc(marks, (mark_count + 1) * sizeof mark);
    if (!larger)
        return -ENOMEM;
    marks = larger;
    marks[mark_count++] = mark;
    return 0;
}

/* Returns a descriptor that stays open, so that the inode's number is never another file's. */
static long add_by_inode(const char *path, int grants, int withholds)
{
    struct stat status;
    int fd = openat(sv_policy.root, from_root(path), O_PATH | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    long result = add_mark((struct mark){identity_of(&status), grants, withholds, NULL});
    return result < 0 ? result : fd;
}

static long add_by_path(const char *path, size_t size, int grants, int withholds)
{
    struct mark mark = {.grants = grants, .withholds = withholds, .path = strndup(path, size)};
    return mark.path ? add_mark(mark) : -ENOMEM;
}

static bool is_pinned_already(const char *path, size_t size)
{
    for (size_t i = 0; i < mark_count; i++)
        if (marks[i].grants == SV_PINNED && !strncmp(marks[i].path, path, size) &&
            !marks[i].path[size])
            return true;
    return false;
}

static long add_exception(const char *path, int withholds)
{
    long result = add_by_path(path, strlen(path), 0, withholds);
    for (const char *slash = path; result == 0 && slash; slash = strchr(slash + 1, '/'))
        if (!is_pinned_already(path, (size_t)(slash - path)))
            result = add_by_path(path, (size_t)(slash - path), SV_PINNED, 0);
    return result;
}

static long add_shared_memory(const char *path)
{
    struct stat status;
    if (fstatat(sv_policy.root, "dev/shm", &status, 0) < 0)
        return -errno;
    real_shared_memory = identity_of(&status);
    return sv_policy.shared_memory = (int)add_by_inode(path, SV_READ | SV_WRITE, 0);
}

static long add_path(int kind, const char *path)
{
    const int writing = SV_WRITE | SV_SERVED | SV_USE;
    switch (kind) {
    case AC_MARK_WRITE:
        return add_by_inode(path, SV_READ | SV_WRITE, 0);
    case AC_MARK_SERVED:
        return add_by_inode(path, SV_READ | SV_WRITE | SV_SERVED, 0);
    case AC_MARK_SHARED_MEMORY:
        return add_shared_memory(path);
    case AC_MARK_READ_ONLY:
        return add_exception(path, writing);
    case AC_MARK_HIDDEN:
        return add_exception(path, writing | SV_READ | SV_HIDDEN);
    case AC_MARK_FOREIGN:
        return add_by_inode(path, 0, writing | SV_READ);
    default:
        return add_by_inode(path, kind == AC_MARK_DEVICE ? SV_READ | SV_USE : SV_READ, 0);
    }
}

/* A path that cannot be opened is granted nothing, as in the Landlock ruleset. */
long sv_add_path(int kind, const char *path)
{
    long result = add_path(kind, path);
    return result == -ENOENT || result == -ENOTDIR || result == -EACCES ? 0 : result;
}

static void add_stream(int pid, int fd, const struct stat *file, void *unused)
{
    (void)unused;
    char path[48];
    struct stat link; /* its mode shows how the descriptor was opened */
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
    if (S_ISDIR(file->st_mode) || S_ISSOCK(file->st_mode) || lstat(path, &link) < 0)
        return;
    int grants = (link.st_mode & S_IRUSR ? SV_READ : 0) | (link.st_mode & S_IWUSR ? SV_USE : 0);
    if (open(path, O_PATH | O_CLOEXEC) >= 0) /* it stays open, as in add_by_inode */
        add_mark((struct mark){.identity = identity_of(file), .grants = grants});
}

/* The child may open again what it was handed. Call it while the child waits for us. */
void sv_add_streams(int pid)
{
    sv_each_descriptor_of(pid, add_stream, NULL);
}

/* Whether an entry lies in the real /dev/shm, and is not one that the policy lists. */
bool sv_is_shared_memory(int folder, const char *name)
{
    struct stat status;
    if (sv_policy.shared_memory < 0 || fstat(folder, &status) < 0 ||
        !is_same(identity_of(&status), real_shared_memory))
        return false;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        for (size_t i = 0; i < mark_count; i++)
            if (marks[i].grants & SV_READ && is_same(marks[i].identity, identity_of(&status)))
                return false;
    return true;
}

/* A mark keeps its last inode if the child has made the way to it unsearchable. */
static void refresh_marks(void)
{
    for (struct mark *mark = marks; mark < marks + mark_count; mark++) {
        struct stat status;
        if (!mark->path)
            continue;
        int result = fstatat(sv_policy.root, from_root(mark->path), &status, AT_SYMLINK_NOFOLLOW);
        /* Under namespaces, /dev/null is mounted on a hidden file, and must not count as it. */
        if (result == 0 && !(S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)))
            mark->identity = identity_of(&status);
        else if (result == 0 || errno == ENOENT || errno == ENOTDIR)
            mark->identity = (struct identity){0};
    }
}

struct verdict {
    int rights, withheld;
};

/* Marks are applied from the file upwards, so the nearest one decides. */
static void apply_marks(struct verdict *verdict, const struct stat *status)
{
    int grants = 0;
    for (size_t i = 0; i < mark_count; i++) {
        if (is_same(marks[i].identity, identity_of(status))) {
            grants |= marks[i].grants;
            verdict->withheld |= marks[i].withholds;
        }
    }
    verdict->rights |= grants & ~verdict->withheld;
}

/* An exception is also known by its name: the host may have deleted it, or saved another file
 * over the one that the caller has reached. */
static void apply_marks_by_name(struct verdict *verdict, int folder_fd, const char *name)
{
    size_t size = strcspn(name, "/");
    struct stat folder, parent;
    for (struct mark *mark = marks; mark < marks + mark_count; mark++) {
        char *slash = mark->path ? strrchr(mark->path, '/') : NULL;
        if (!slash || strncmp(slash + 1, name, size) || slash[1 + size])
            continue;
        *slash = 0;
        if (fstatat(sv_policy.root, from_root(mark->path), &parent, 0) == 0 &&
            fstat(folder_fd, &folder) == 0 && is_same(identity_of(&parent), identity_of(&folder))) {
            verdict->withheld |= mark->withholds;
            verdict->rights |= mark->grants;
        }
        *slash = '/';
    }
}

/* Climbs from `folder` to the root, or to the first folder that may be written. */
static void apply_ancestors(struct verdict *verdict, int start)
{
    SV_OWNED folder = start;
    struct stat status;
    struct identity below = {0};
    while (folder >= 0 && fstat(folder, &status) == 0 && !is_same(identity_of(&status), below)) {
        apply_marks(verdict, &status);
        if (verdict->rights & SV_WRITE)
            return;
        below = identity_of(&status);
        int parent = openat(folder, "..", O_PATH | O_CLOEXEC);
        close(folder);
        folder = parent;
    }
}

/* Pipes, sockets and memfds lie in no folder, and Landlock leaves them alone. */
static bool is_nameless(const struct sv_place *place)
{
    char path[PATH_MAX];
    if (place->file < 0 || sv_path_of(place->file, path) < 0)
        return false;
    return path[0] != '/' || (place->status.st_nlink == 0 && !strncmp(path, "/memfd:", 7));
}

/* The rights over a place's file, or over the entry that it would be. */
int sv_rights(const struct sv_place *place)
{
    struct verdict verdict = {0};
    SV_INSPECTING;
    refresh_marks();
    char name[NAME_MAX + 2];
    SV_OWNED parent = (int)sv_open_parent(place, name);
    if (parent >= 0)
        apply_marks_by_name(&verdict, parent, name);
    if (place->file >= 0)
        apply_marks(&verdict, &place->status);
    verdict.withheld |= SV_PINNED; /* what lies in a pinned folder may move */
    if (verdict.rights & SV_WRITE)
        return verdict.rights;
    if (parent < 0 && is_nameless(place))
        return SV_READ | SV_USE;
    apply_ancestors(&verdict, sv_take(&parent));
    return verdict.rights | (verdict.rights & SV_READ ? 0 : verdict.withheld & SV_HIDDEN);
}
