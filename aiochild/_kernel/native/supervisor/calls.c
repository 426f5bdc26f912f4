/* Leads each system call to its handler. _kernel/sandbox/supervision.py chooses which calls the
 * filter hands over. Calls that x86-64 has and aarch64 lacks are older forms of the others. */
#include "supervisor.h"

#define SET_FLAGS 0x40086602          /* FS_IOC_SETFLAGS */
#define SET_EXTENDED_FLAGS 0x401C5820 /* FS_IOC_FSSETXATTR */
#define OPEN_TERMINAL_PEER 0x5441     /* TIOCGPTPEER */

static struct sv_path path_at(uint64_t folder, uint64_t address, int flags)
{
    return (struct sv_path){(int)folder, address, flags};
}

static struct sv_path descriptor(uint64_t fd)
{
    return path_at(fd, 0, SV_DESCRIPTOR);
}

static struct sv_path path(uint64_t address)
{
    return path_at((uint64_t)AT_FDCWD, address, 0);
}

static struct sv_path unfollowed(uint64_t address)
{
    return path_at((uint64_t)AT_FDCWD, address, AT_SYMLINK_NOFOLLOW);
}

/* To some calls, a null path means the descriptor itself. */
static struct sv_path path_or_descriptor(uint64_t fd, uint64_t address, int flags)
{
    return address || (int)fd == AT_FDCWD ? path_at(fd, address, flags) : descriptor(fd);
}

static bool are_path_flags(uint64_t flags)
{
    return !((int)flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
}

/* The value that setxattr and its kin are given. A size that does not fit is too large anyway. */
static struct sv_attribute value_in(const uint64_t *a)
{
    uint32_t size = a[3] > UINT32_MAX ? UINT32_MAX : (uint32_t)a[3];
    return (struct sv_attribute){a[2], size, (uint32_t)a[4]};
}

static long set_attribute_at(struct sv_call *call, const uint64_t *a)
{
    struct sv_attribute value;
    if (a[5] != sizeof value)
        return a[5] < sizeof value ? -EINVAL : -E2BIG;
    long result = sv_read(call, a[4], &value, sizeof value);
    if (result < 0)
        return result;
    return sv_set_attribute(call, path_or_descriptor(a[0], a[1], (int)a[2]), a[3], value);
}

static long control(struct sv_call *call, const uint64_t *a)
{
    switch ((uint32_t)a[1]) {
    case SET_FLAGS:
        return sv_set_file_flags(call, descriptor(a[0]), sizeof(int));
    case SET_EXTENDED_FLAGS:
        return sv_set_file_flags(call, descriptor(a[0]), 28);
    case OPEN_TERMINAL_PEER:
        return sv_open_terminal_peer(call, (int)a[0], (int)a[2]);
    }
    return -ENOTTY;
}

static long link_at(struct sv_call *call, const uint64_t *a)
{
    int flags = (int)a[4];
    if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH))
        return -EINVAL;
    flags = (flags & AT_EMPTY_PATH) | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW);
    return sv_make_link(call, path_at(a[0], a[1], flags), path_at(a[2], a[3], 0));
}

long sv_handle(struct sv_call *call)
{
    const uint64_t *a = call->arguments;
    switch (call->number) {
    /* Metadata */
    case SYS_fchmod:
        return sv_chmod(call, descriptor(a[0]), (mode_t)a[1]);
    case SYS_fchmodat:
        return sv_chmod(call, path_at(a[0], a[1], 0), (mode_t)a[2]);
    case SV_SYS_FCHMODAT2:
        if (!are_path_flags(a[3]))
            return -EINVAL;
        return sv_chmod(call, path_at(a[0], a[1], (int)a[3]), (mode_t)a[2]);
    case SYS_fchown:
        return sv_chown(call, descriptor(a[0]), (uid_t)a[1], (gid_t)a[2]);
    case SYS_fchownat:
        if (!are_path_flags(a[4]))
            return -EINVAL;
        return sv_chown(call, path_at(a[0], a[1], (int)a[4]), (uid_t)a[2], (gid_t)a[3]);
    case SYS_utimensat:
        if (!are_path_flags(a[3]))
            return -EINVAL;
        return sv_set_times(call, path_or_descriptor(a[0], a[1], (int)a[3]), a[2], SV_NANOSECONDS);
    case SYS_setxattr:
        return sv_set_attribute(call, path(a[0]), a[1], value_in(a));
    case SYS_lsetxattr:
        return sv_set_attribute(call, unfollowed(a[0]), a[1], value_in(a));
    case SYS_fsetxattr:
        return sv_set_attribute(call, descriptor(a[0]), a[1], value_in(a));
    case SYS_removexattr:
        return sv_remove_attribute(call, path(a[0]), a[1]);
    case SYS_lremovexattr:
        return sv_remove_attribute(call, unfollowed(a[0]), a[1]);
    case SYS_fremovexattr:
        return sv_remove_attribute(call, descriptor(a[0]), a[1]);
    case SV_SYS_SETXATTRAT:
        return are_path_flags(a[2]) ? set_attribute_at(call, a) : -EINVAL;
    case SV_SYS_REMOVEXATTRAT:
        if (!are_path_flags(a[2]))
            return -EINVAL;
        return sv_remove_attribute(call, path_or_descriptor(a[0], a[1], (int)a[2]), a[3]);
    case SV_SYS_FILE_SETATTR:
        if (!are_path_flags(a[4]))
            return -EINVAL;
        return sv_set_file_attributes(call, path_or_descriptor(a[0], a[1], (int)a[4]), a[2], a[3]);
    case SYS_ioctl:
        return control(call, a);

    /* Files and entries */
    case SYS_openat:
        return sv_open(call, path_at(a[0], a[1], 0), (int)a[2], (mode_t)a[3]);
    case SYS_truncate:
        return sv_truncate(call, path(a[0]), (off_t)a[1]);
    case SYS_execve:
        return sv_execute(call, path(a[0]));
    case SYS_execveat:
        return are_path_flags(a[4]) ? sv_execute(call, path_at(a[0], a[1], (int)a[4])) : -EINVAL;
    case SYS_mkdirat:
        return sv_make_folder(call, path_at(a[0], a[1], 0), (mode_t)a[2]);
    case SYS_mknodat:
        return sv_make_node(call, path_at(a[0], a[1], 0), (uint16_t)a[2]);
    case SYS_symlinkat:
        return sv_make_symlink(call, a[0], path_at(a[1], a[2], 0));
    case SYS_linkat:
        return link_at(call, a);
    case SYS_unlinkat:
        return sv_remove(call, path_at(a[0], a[1], 0), (int)a[2]);
    case SYS_renameat:
        return sv_rename(call, path_at(a[0], a[1], 0), path_at(a[2], a[3], 0), 0);
    case SYS_renameat2:
        return sv_rename(call, path_at(a[0], a[1], 0), path_at(a[2], a[3], 0), (unsigned)a[4]);

    /* Sockets */
    case SYS_socket:
        return sv_make_socket(call, (int)a[0], (int)a[1], (int)a[2]);
    case SYS_bind:
        return sv_bind(call, (int)a[0], a[1], (int)a[2]);
    case SYS_listen:
        return sv_listen(call, (int)a[0], (int)a[1]);
    case SYS_connect:
        return sv_connect(call, (int)a[0], a[1], (int)a[2]);

    /* Signals */
    case SYS_kill:
        return sv_kill(call, (int)a[0], (int)a[1]);
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
        return sv_judge_target((int)a[0]);
    case AC_SYS_PIDFD_SEND_SIGNAL:
        return sv_signal_pidfd(call, (int)a[0], (int)a[1], a[2], (unsigned)a[3]);
    case SYS_fcntl:
        return (int)a[1] == F_SETOWN ? sv_judge_owner((int)a[2]) : -EINVAL;
    case SYS_setpgid:
        return sv_join_group(call, (int)a[0], (int)a[1]);

#ifdef __x86_64__
    case SYS_chmod:
        return sv_chmod(call, path(a[0]), (mode_t)a[1]);
    case SYS_chown:
        return sv_chown(call, path(a[0]), (uid_t)a[1], (gid_t)a[2]);
    case SYS_lchown:
        return sv_chown(call, unfollowed(a[0]), (uid_t)a[1], (gid_t)a[2]);
    case SYS_utime:
        return sv_set_times(call, path(a[0]), a[1], SV_SECONDS);
    case SYS_utimes:
        return sv_set_times(call, path(a[0]), a[1], SV_MICROSECONDS);
    case SYS_futimesat:
        return sv_set_times(call, path_or_descriptor(a[0], a[1], 0), a[2], SV_MICROSECONDS);
    case SYS_open:
        return sv_open(call, path(a[0]), (int)a[1], (mode_t)a[2]);
    case SYS_creat:
        return sv_open(call, path(a[0]), O_WRONLY | O_CREAT | O_TRUNC, (mode_t)a[1]);
    case SYS_mkdir:
        return sv_make_folder(call, path(a[0]), (mode_t)a[1]);
    case SYS_mknod:
        return sv_make_node(call, path(a[0]), (uint16_t)a[1]);
    case SYS_symlink:
        return sv_make_symlink(call, a[0], path(a[1]));
    case SYS_link:
        return sv_make_link(call, unfollowed(a[0]), path(a[1]));
    case SYS_unlink:
        return sv_remove(call, path(a[0]), 0);
    case SYS_rmdir:
        return sv_remove(call, path(a[0]), AT_REMOVEDIR);
    case SYS_rename:
        return sv_rename(call, path(a[0]), path(a[1]), 0);
#endif
    }
    return -ENOSYS;
}
