/* The tree may open /dev/ptmx, but Landlock grants it nothing in /dev/pts, where the user's other
 * terminals are. A terminal there is the tree's own if a member holds its master. */
#include "supervisor.h"

#include <sys/sysmacros.h>

enum { TERMINAL_MAJOR = 136 }; /* of /dev/pts/N, whose minor is N */

struct search {
    long index;
    bool is_found;
};

static void look_for_master(int pid, int fd, const struct stat *file, void *context)
{
    struct search *search = context;
    if (S_ISCHR(file->st_mode) && file->st_rdev == makedev(5, 2) &&
        sv_descriptor_field(pid, fd, "\ntty-index:") == search->index)
        search->is_found = true;
}

/* The terminal is pinned before its master is looked for. If it was a stranger's, whose number
 * has since passed to the tree, then it is dead, and the kernel will not open it. */
bool sv_is_own_terminal(struct sv_call *call, const struct sv_place *place)
{
    struct stat terminals; /* another mount of devpts has the same numbers */
    if (!sv_has_duty(AC_SUPERVISE_TERMINALS) || place->file < 0 ||
        !S_ISCHR(place->status.st_mode) || major(place->status.st_rdev) != TERMINAL_MAJOR ||
        fstatat(sv_policy.root, "dev/pts", &terminals, 0) < 0 ||
        terminals.st_dev != place->status.st_dev)
        return false;
    struct search search = {.index = minor(place->status.st_rdev)};
    sv_each_descriptor_of(call->thread, look_for_master, &search);
    if (!search.is_found)
        sv_each_descriptor(look_for_master, &search);
    return search.is_found;
}

static long find_terminal(struct sv_call *call, dev_t device, struct sv_place *place)
{
    char path[48];
    if (major(device) == TERMINAL_MAJOR)
        snprintf(path, sizeof path, "/dev/pts/%u", minor(device));
    else
        snprintf(path, sizeof path, "/dev/char/%u:%u", major(device), minor(device));
    sv_leave(place);
    return sv_walk(call, AT_FDCWD, path, 0, place) < 0 || place->file < 0 ? -ENXIO : 0;
}

/* A terminal from the host has no name in the tree's own /dev/pts, but is most likely one of the
 * caller's streams. One that the caller cannot read is passed over: O_PATH opens any terminal. */
static bool find_among_streams(struct sv_call *call, dev_t device, struct sv_place *place)
{
    for (int number = 0; number < 3; number++) {
        struct stat status;
        SV_OWNED stream = sv_borrow(call, number);
        if (stream < 0 || fstat(stream, &status) < 0 || !S_ISCHR(status.st_mode) ||
            status.st_rdev != device || fcntl(stream, F_GETFL) & (O_PATH | O_WRONLY))
            continue;
        sv_leave(place);
        place->file = sv_take(&stream);
        place->status = status;
        return true;
    }
    return false;
}

/* Moves `place` to what /dev/tty means to the caller. */
long sv_find_controlling_terminal(struct sv_call *call, struct sv_place *place)
{
    char text[1024];
    int device = 0;
    ac_read_text(call->proc, "stat", text, sizeof text);
    const char *fields = strrchr(text, ')'); /* "pid (name) state parent group session tty ..." */
    if (!fields || sscanf(fields, ") %*c %*d %*d %*d %d", &device) != 1 || !device)
        return -ENXIO;
    if (sv_has_duty(AC_SUPERVISE_BORROWING) && find_among_streams(call, (unsigned)device, place))
        return 0;
    return find_terminal(call, (unsigned)device, place);
}

/* The ioctl TIOCGPTPEER, which opens a master's other end. */
long sv_open_terminal_peer(struct sv_call *call, int master, int flags)
{
    long index = sv_descriptor_field(call->thread, master, "\ntty-index:");
    if (index < 0)
        return SV_CONTINUE; /* Landlock guards the open that the kernel would make */
    SV_PLACE(place);
    if (find_terminal(call, makedev(TERMINAL_MAJOR, index), &place) < 0 ||
        !sv_is_own_terminal(call, &place))
        return -EIO;
    int kept_flags = flags & (O_ACCMODE | O_NONBLOCK);
    SV_OWNED peer = open(sv_link_to(place.file).path, kept_flags | O_NOCTTY | O_CLOEXEC);
    long result = peer < 0 ? -errno : sv_reply_with_descriptor(call, peer, flags & O_CLOEXEC);
    return result < 0 ? result : SV_ANSWERED;
}
