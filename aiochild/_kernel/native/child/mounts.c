/* Gives the child namespaces of its own, and makes its view of the files by the steps that
 * _kernel/sandbox/mounts.py lists. The rules of child.c apply. */
#include "native.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Spelled out because musl and old glibc lack them. */
enum { OPEN_TREE = 428, MOVE_MOUNT = 429, MOUNT_SETATTR = 442 };
enum { TREE_COPY = 0x1, FROM_DESCRIPTOR = 0x4, WITH_SUBMOUNTS = 0x8000, READ_ONLY = 0x1 };

/* ---- The namespaces ---- */

static long write_file(const char *path, const char *text)
{
    return ac_write_and_close(ac_open(path, O_WRONLY), text);
}

/* Makes one id the same inside as outside. */
static long map_id(const char *path, uint32_t id)
{
    char line[32], *end = line;
    for (int i = 0; i < 2; i++) {
        end = ac_format_number(end, id);
        *end++ = ' ';
    }
    *end++ = '1';
    *end = 0;
    return write_file(path, line);
}

static long map_ids(uint32_t user, uint32_t group)
{
    long result = write_file("/proc/self/setgroups", "deny");
    if (result >= 0)
        result = map_id("/proc/self/gid_map", group);
    return result < 0 ? result : map_id("/proc/self/uid_map", user);
}

static long raise_loopback(void)
{
    enum { UP = 0x1 };
    static const struct {
        char name[16];
        short flags, unused[11];
    } request = {"lo", UP, {0}}; /* a struct ifreq */
    long fd = RAW(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fd;
    long result = RAW(SYS_ioctl, fd, SIOCSIFFLAGS, &request);
    RAW(SYS_close, fd);
    return result;
}

struct namespaces {
    int has_network, has_users;
    uint32_t user, group;
};

/* Root makes no user namespace: in one, it would lose its rights over other users' files. */
static long make_namespaces(struct namespaces *made)
{
    long flags = CLONE_NEWNS | CLONE_NEWIPC | (made->has_network ? CLONE_NEWNET : 0);
    made->user = (uint32_t)RAW(SYS_geteuid);
    made->group = (uint32_t)RAW(SYS_getegid);
    long result = RAW(SYS_unshare, flags);
    made->has_users = result == -EPERM && made->user != 0;
    return made->has_users ? RAW(SYS_unshare, flags | CLONE_NEWUSER) : result;
}

static long set_up_namespaces(const struct namespaces *made)
{
    long result = made->has_users ? map_ids(made->user, made->group) : 0;
    /* None of our mounts may reach the host, and none of its later, writable ones may reach us. */
    if (result >= 0)
        result = RAW(SYS_mount, 0, "/", 0, MS_REC | MS_PRIVATE, 0);
    return result >= 0 && made->has_network ? raise_loopback() : result;
}

/* ---- The view ---- */

static long set_attributes(long folder, const char *path, int flags, uint32_t attributes)
{
    const uint64_t change[4] = {attributes, 0, 0, 0}; /* a struct mount_attr */
    return RAW(MOUNT_SETATTR, folder, path, flags, change, sizeof change);
}

static long copy_source(struct ac_mount *step, const char *source)
{
    const int flags = TREE_COPY | O_CLOEXEC | WITH_SUBMOUNTS | AT_SYMLINK_NOFOLLOW;
    long fd = step->copy_fd = (int32_t)RAW(OPEN_TREE, AT_FDCWD, source, flags);
    if (fd < 0 || !step->number)
        return fd;
    return set_attributes(fd, "", AT_EMPTY_PATH | WITH_SUBMOUNTS, (uint32_t)step->number);
}

static long attach_copy(const struct ac_mount *step, const char *target)
{
    long result = RAW(MOVE_MOUNT, step->copy_fd, "", AT_FDCWD, target, FROM_DESCRIPTOR);
    RAW(SYS_close, step->copy_fd);
    return result;
}

static int is_same_file(long one, long other)
{
#if AC_CAN_FILTER /* where libc's struct stat is the kernel's */
    struct stat ones, others;
    return RAW(SYS_fstat, one, &ones) == 0 && RAW(SYS_fstat, other, &others) == 0 &&
           ones.st_dev == others.st_dev && ones.st_ino == others.st_ino;
#else
    return (void)one, (void)other, 0;
#endif
}

static long reopen(int old, const char *path)
{
    long flags = RAW(SYS_fcntl, old, F_GETFL), position = RAW(SYS_lseek, old, 0, SEEK_CUR);
    long fd = flags < 0 ? flags : ac_open(path, (int)flags);
    if (fd < 0)
        return fd;
    if (position > 0)
        RAW(SYS_lseek, fd, position, SEEK_SET);
    long result = is_same_file(old, fd) ? RAW(SYS_dup3, fd, old, 0) : -ESTALE;
    RAW(SYS_close, fd);
    return result;
}

static long make_folder(const char *path)
{
    long result = RAW(SYS_mkdirat, AT_FDCWD, path, 0);
    if (result == -EEXIST) /* an earlier step made it, on the way to another path */
        return 0;
    return result < 0 ? result : RAW(SYS_fchmodat, AT_FDCWD, path, 0755); /* whatever the umask */
}

static long carry_out(const struct ac_mount *step, const char *target, const char *source)
{
    switch (step->kind) {
    case AC_MOUNT_SEAL_ALL:
        return set_attributes(AT_FDCWD, target, WITH_SUBMOUNTS, READ_ONLY);
    case AC_MOUNT_SEAL:
        return set_attributes(AT_FDCWD, target, 0, READ_ONLY);
    case AC_MOUNT_BIND:
        return attach_copy(step, target);
    case AC_MOUNT_TMPFS:
        return RAW(SYS_mount, "tmpfs", target, "tmpfs", MS_NOSUID | MS_NODEV, source);
    case AC_MOUNT_DEVPTS:
        return RAW(SYS_mount, "devpts", target, "devpts", MS_NOSUID | MS_NOEXEC, source);
    case AC_MOUNT_FOLDER:
        return make_folder(target);
    case AC_MOUNT_FILE:
        return RAW(SYS_mknodat, AT_FDCWD, target, S_IFREG, 0);
    case AC_MOUNT_REOPEN:
        return reopen(step->number, target);
    case AC_MOUNT_ENTER:
        return RAW(SYS_chdir, target);
    default:
        return -EINVAL;
    }
}

static const char *target_of(const struct ac_mount *step)
{
    return (const char *)(step + 1);
}

static void make_view(struct ac_block *block)
{
    /* Each copy takes a descriptor until it is attached, and a policy may list thousands. */
    uint64_t limit[2] = {0, 0};
    RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, limit);
    const uint64_t raised[2] = {limit[1], limit[1]};
    const int is_raised = limit[0] < limit[1] && RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, raised, 0) == 0;
    int index = 0;
    AC_EACH(struct ac_mount, step, block, AC_RECORD_MOUNT) {
        if (step->kind == AC_MOUNT_BIND)
            ac_check(block, AC_STEP_MOUNT, copy_source(step, ac_next_string(target_of(step))), index);
        index++;
    }
    index = 0;
    AC_EACH(const struct ac_mount, step, block, AC_RECORD_MOUNT) {
        const char *target = target_of(step);
        ac_check(block, AC_STEP_MOUNT, carry_out(step, target, ac_next_string(target)), index++);
    }
    if (is_raised)
        ac_check(block, AC_STEP_NAMESPACES, RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, limit, 0), 0);
}

/* The keeper could not rely on /proc/PID/root to find it, since the program can change its root. */
static long send_shared_memory(int socket)
{
    const int folder = (int)ac_open("/dev/shm", O_PATH);
    if (folder < 0)
        return folder;
    long result = ac_send_rights(socket, "", 1, &folder, 1);
    RAW(SYS_close, folder);
    return result;
}

/* Returns whether it made a user namespace, in which the child then has every capability. */
int ac_enter_namespaces(struct ac_block *block)
{
    struct namespaces made;
    made.has_network = *(const char *)ac_record(block, AC_RECORD_NAMESPACES);
    ac_check(block, AC_STEP_NAMESPACES, make_namespaces(&made), 0);
    ac_check(block, AC_STEP_NAMESPACES, set_up_namespaces(&made), 0);
    ac_lead_to_relay(block);
    make_view(block);
    const int to_keeper = ac_handed(block, AC_FD_SHARED_MEMORY_SENDER);
    if (to_keeper >= 0)
        ac_check(block, AC_STEP_NAMESPACES, send_shared_memory(to_keeper), 0);
    return made.has_users;
}

/* The probe: one step of each kind that a security module or a container may refuse. It spoils
 * the view of the process that calls it. Returns what ac_probe_namespaces does. */
int ac_try_namespaces(void)
{
    static const struct {
        int kind;
        char target[8];
    } trials[] = {{AC_MOUNT_SEAL_ALL, "/"},
                  {AC_MOUNT_BIND, "/dev"},
                  {AC_MOUNT_DEVPTS, "/dev"},
                  {AC_MOUNT_TMPFS, "/dev"}};
    struct namespaces made = {1, 0, 0, 0};
    struct ac_mount step = {0, 0, 0};
    long result = make_namespaces(&made);
    if (result < 0)
        return AC_PROBE_UNSHARE * AC_PROBE_STAGE - (int)result;
    if ((result = set_up_namespaces(&made)) >= 0)
        result = copy_source(&step, "/dev");
    for (size_t i = 0; i < sizeof trials / sizeof *trials && result >= 0; i++) {
        step.kind = trials[i].kind;
        result = carry_out(&step, trials[i].target, "");
    }
    return result < 0 ? AC_PROBE_SET_UP * AC_PROBE_STAGE - (int)result : 0;
}
