/* Opens the files that Landlock cannot grant: those in the tree's /dev/shm, its own terminals,
 * the folders on the way to a hidden path, and all of a `write` folder that has an exception.
 *
 * Other opens continue, and Landlock judges them. There is one exception. With a hidden path
 * inside `write`, Landlock must let the whole folder be read, or no program built there could be
 * run. Then no open for reading alone may continue, and we make them all. */
#include "supervisor.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

static bool is_nameless_file(int flags)
{
    return (flags & O_TMPFILE) == O_TMPFILE;
}

static long hand_over(struct sv_call *call, int fd, int flags)
{
    if (!(flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
    long result = sv_reply_with_descriptor(call, fd, flags & O_CLOEXEC);
    return result < 0 ? result : SV_ANSWERED;
}

/* We must not block, and must not gain a controlling terminal. */
static int safe(int flags)
{
    return flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
}

static long create(struct sv_call *call, const struct sv_place *place, int flags, mode_t mode)
{
    long result = sv_use_umask(call);
    if (result < 0)
        return result;
    SV_OWNED fd = is_nameless_file(flags)
                      ? openat(place->file, ".", safe(flags), mode)
                      : openat(place->folder, place->name, safe(flags) | O_EXCL, mode);
    if (fd < 0) /* EEXIST: somebody has just made it, and we have not judged what they made */
        return errno == EEXIST && !(flags & O_EXCL) ? SV_AGAIN : -errno;
    return hand_over(call, fd, flags);
}

/* A FIFO's reader waits for a writer, and must be open meanwhile so that one can come. */
static long await_writer(struct sv_call *call, int flags)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    /* tee takes no data. It gives 0 only if the FIFO is empty and has no writer. */
    bool has_writer = tee(call->kept, ends[1], 1, SPLICE_F_NONBLOCK) != 0;
    close(ends[0]);
    close(ends[1]);
    struct pollfd writer_has_left = {call->kept, POLLIN, 0};
    if (has_writer || poll(&writer_has_left, 1, 0) > 0)
        return hand_over(call, call->kept, flags);
    return SV_AGAIN;
}

static long reopen(struct sv_call *call, const struct sv_place *place, int flags)
{
    mode_t type = place->status.st_mode & S_IFMT;
    bool may_wait = !(flags & O_NONBLOCK);
    if (type == S_IFDIR && flags & O_CREAT)
        return -EISDIR;
    SV_OWNED fd = open(sv_link_to(place->file).path, safe(flags) & ~(O_CREAT | O_NOFOLLOW));
    if (fd < 0) { /* a FIFO with no reader, or a file whose lease is being broken */
        bool would_block = errno == EAGAIN || (errno == ENXIO && type == S_IFIFO);
        return would_block && may_wait ? SV_AGAIN : -errno;
    }
    char path[PATH_MAX]; /* a pipe that is opened through /proc does not wait */
    if (type == S_IFIFO && may_wait && (flags & O_ACCMODE) == O_RDONLY &&
        sv_path_of(fd, path) > 0 && path[0] == '/') {
        call->kept = sv_take(&fd);
        return await_writer(call, flags);
    }
    return hand_over(call, fd, flags);
}

/* Landlock keeps the caller from the private files of processes outside the tree, by a check
 * that is made on whoever opens them. So we open only those that are public. */
static bool is_private_to_a_process(struct sv_call *call, const struct sv_place *place)
{
    static const char *const public[] = {"cgroup", "cmdline", "comm",   "limits",
                                         "stat",   "statm",   "status", NULL};
    char path[PATH_MAX];
    int process = sv_process_behind(place->file);
    if (process == 0 || S_ISDIR(place->status.st_mode))
        return false;
    if (process < 0 || sv_path_of(place->file, path) < 0)
        return true;
    const char *name = strrchr(path, '/') + 1;
    for (int i = 0; public[i]; i++)
        if (!strcmp(name, public[i]))
            return false;
    if (!strcmp(name, "mem")) /* Yama may allow us, as an ancestor, more than the caller */
        return !sv_status_of(call) || process != call->status.process;
    return !sv_is_member(process);
}

/* Opens a file that exists. Some files mean more, or something else, to us than to the caller. */
static long open_existing(struct sv_call *call, struct sv_place *place, int flags, int rights)
{
    bool is_device = S_ISCHR(place->status.st_mode) || S_ISBLK(place->status.st_mode);
    /* Landlock would forbid ioctls on such a device, but not if we open it. */
    if (is_device && !(rights & (SV_USE | SV_WRITE)))
        return -EACCES;
    if (is_private_to_a_process(call, place))
        return -EACCES;
    if (S_ISCHR(place->status.st_mode) && place->status.st_rdev == makedev(5, 0)) { /* /dev/tty */
        long result = sv_find_controlling_terminal(call, place);
        if (result < 0)
            return result;
    }
    return reopen(call, place, flags);
}

/* The error that the kernel gives before it asks whether an open is allowed, or 0. */
static long plain_error(const struct sv_place *place, int flags)
{
    if (place->file < 0)
        return flags & O_CREAT ? 0 : -ENOENT;
    if (flags & O_CREAT && flags & O_EXCL)
        return -EEXIST;
    if (flags & O_DIRECTORY && !S_ISDIR(place->status.st_mode))
        return -ENOTDIR;
    return S_ISLNK(place->status.st_mode) ? -ELOOP : 0;
}

long sv_open(struct sv_call *call, struct sv_path path, int flags, mode_t mode)
{
    if (call->kept >= 0)
        return await_writer(call, flags);
    if (flags & O_PATH) /* which gives no access */
        return SV_CONTINUE;
    bool reads_only = (flags & O_ACCMODE) == O_RDONLY;
    bool is_guarded = !reads_only || !sv_has_duty(AC_SUPERVISE_READING);
    if (flags & O_NOFOLLOW || (flags & O_CREAT && flags & O_EXCL))
        path.flags |= AT_SYMLINK_NOFOLLOW;
    SV_PLACE(place);
    long result = sv_find(call, path, &place);
    if (result < 0 || (result = plain_error(&place, flags)) < 0) {
        /* Under namespaces a hidden folder looks empty, so this is how a refusal shows. */
        if (result == -ENOENT && sv_has_duty(AC_SUPERVISE_AUDIT) && place.folder >= 0 &&
            sv_rights(&place) & SV_HIDDEN)
            sv_report_file(reads_only ? AC_DENIED_READ : AC_DENIED_WRITE, &place);
        return is_guarded && !place.is_redirected ? SV_CONTINUE : result;
    }
    if (sv_is_own_terminal(call, &place))
        return reopen(call, &place, flags);

    bool creates = place.file < 0 || is_nameless_file(flags);
    bool writes = creates || !reads_only || flags & O_TRUNC;
    bool reads = (flags & O_ACCMODE) != O_WRONLY;
    int rights = sv_rights(&place);
    bool may_write = rights & SV_WRITE || (rights & SV_USE && !creates);
    if ((writes && !may_write) || (reads && !(rights & SV_READ))) {
        sv_report_file(writes && !may_write ? AC_DENIED_WRITE : AC_DENIED_READ, &place);
        return is_guarded ? SV_CONTINUE : -EACCES;
    }

    bool lists_ancestor = !writes && rights & SV_PINNED && sv_has_duty(AC_SUPERVISE_LISTING);
    bool is_ours = place.is_redirected || (writes && rights & SV_SERVED) || lists_ancestor;
    if (is_guarded && !is_ours)
        return SV_CONTINUE;
    return creates ? create(call, &place, flags, mode) : open_existing(call, &place, flags, rights);
}

long sv_truncate(struct sv_call *call, struct sv_path path, off_t size)
{
    bool is_guarded = !sv_has_duty(AC_SUPERVISE_TRUNCATION);
    SV_PLACE(place);
    long result = sv_find(call, path, &place);
    if (result < 0 || place.file < 0)
        return is_guarded ? SV_CONTINUE : result < 0 ? result : -ENOENT;
    int rights = sv_rights(&place);
    if (!(rights & (SV_WRITE | SV_USE))) {
        sv_report_file(AC_DENIED_WRITE, &place);
        return is_guarded ? SV_CONTINUE : -EACCES;
    }
    if (is_guarded && !place.is_redirected && !(rights & SV_SERVED))
        return SV_CONTINUE;
    struct rlimit limit;
    if (size > place.status.st_size && prlimit(call->thread, RLIMIT_FSIZE, NULL, &limit) == 0 &&
        (rlim_t)size > limit.rlim_cur)
        return -EFBIG;
    return sv_result(truncate(sv_link_to(place.file).path, size));
}

/* We cannot exec for the caller. So this stops only a program that does not race the check from
 * running a hidden program inside `write`. docs/sandbox.md says so. */
long sv_execute(struct sv_call *call, struct sv_path path)
{
    SV_PLACE(place);
    if (sv_find(call, path, &place) < 0 || place.file < 0 || sv_rights(&place) & SV_READ)
        return SV_CONTINUE;
    sv_report_file(AC_DENIED_READ, &place);
    return sv_has_duty(AC_SUPERVISE_READING) ? -EACCES : SV_CONTINUE;
}
