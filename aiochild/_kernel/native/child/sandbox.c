/* Confines the child with Landlock, fewer capabilities, and the filter of filter.c.
 * Any step that fails ends the child. The rules of child.c apply. */
#include "native.h"

#include <sys/prctl.h>
#include <sys/stat.h>

enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };

/* Landlock's rights. A ruleset denies those that it handles, unless a rule grants them. */
enum {
    EXECUTE = 1 << 0,
    WRITE_FILE = 1 << 1,
    READ_FILE = 1 << 2,
    READ_DIR = 1 << 3,
    REMOVE_FILE = 1 << 5,
    MAKE_CHAR = 1 << 6,
    MAKE_REG = 1 << 8,
    MAKE_BLOCK = 1 << 11,
    REFER = 1 << 13, /* the first that ABI 1 lacks */
    TRUNCATE = 1 << 14,
    IOCTL_DEV = 1 << 15,

    READING = EXECUTE | READ_FILE | READ_DIR,
    OF_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV
};

enum { SCOPE_ABSTRACT_SOCKETS = 1, SCOPE_SIGNALS = 2 };

struct ruleset {
    long fd;
    uint64_t handled;
};

int ac_landlock_abi(void)
{
    enum { ASK_VERSION = 1 };
    return (int)RAW(CREATE_RULESET, 0, 0, ASK_VERSION);
}

static uint64_t handled_rights(const struct ac_sandbox *sandbox)
{
    uint32_t abi = sandbox->landlock_abi;
    uint64_t rights = REFER - 1;
    rights |= (abi >= 2 ? REFER : 0) | (abi >= 3 ? TRUNCATE : 0) | (abi >= 5 ? IOCTL_DEV : 0);
    return sandbox->flags & AC_SANDBOX_READ_ALL ? rights & ~(uint64_t)READING : rights;
}

static uint64_t rights_of(char kind)
{
    switch (kind) {
    case AC_RULE_WRITE: /* A device node of its own would let root write to the disk. */
        return ~(uint64_t)(MAKE_CHAR | MAKE_BLOCK);
    case AC_RULE_DEVICE:
        return READ_FILE | WRITE_FILE | IOCTL_DEV;
    case AC_RULE_SHARED_MEMORY:
        return READ_FILE | WRITE_FILE | TRUNCATE | MAKE_REG | REMOVE_FILE;
    default:
        return READING;
    }
}

static long grant(const struct ruleset *ruleset, long fd, uint64_t rights)
{
    enum { PATH_BENEATH = 1 };
    struct {
        uint64_t rights;
        int32_t fd;
    } rule = {rights & ruleset->handled, (int32_t)fd};
    return rule.rights ? RAW(ADD_RULE, ruleset->fd, PATH_BENEATH, &rule, 0) : 0;
}

static long grant_path(const struct ruleset *ruleset, char kind, const char *path)
{
    long fd = ac_open(path, O_PATH);
    if (fd < 0) {
        int is_ours = kind != AC_RULE_WRITE && kind != AC_RULE_READ;
        return is_ours && (fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES) ? 0 : fd;
    }
    long result = grant(ruleset, fd, rights_of(kind));
    if (result == -EINVAL) /* not a directory */
        result = grant(ruleset, fd, rights_of(kind) & OF_FILES);
    RAW(SYS_close, fd);
    return result;
}

/* Lets /dev/stdout and the like be opened again, for what the descriptor itself allows.
 * Landlock takes no rule for a pipe or a socket, and needs none. */
static void grant_stream(const struct ruleset *ruleset, int fd)
{
#if AC_CAN_FILTER /* where libc's struct stat is the kernel's */
    struct stat status;
    long flags = RAW(SYS_fcntl, fd, F_GETFL), mode = flags & 3;
    if (flags < 0 || flags & O_PATH || RAW(SYS_fstat, fd, &status) < 0 || S_ISDIR(status.st_mode))
        return;
    uint64_t rights = mode == O_RDONLY || mode == O_RDWR ? READ_FILE : 0;
    if (mode == O_WRONLY || mode == O_RDWR)
        rights |= WRITE_FILE | TRUNCATE | IOCTL_DEV;
    grant(ruleset, fd, rights);
#else
    (void)ruleset, (void)fd;
#endif
}

/* Call it once the descriptors are in place, and before the directory, the limits or the
 * ids change what a path means or whether it can be opened. */
void ac_build_ruleset(struct ac_block *block)
{
    struct ac_sandbox *sandbox = ac_record(block, AC_RECORD_SANDBOX);
    struct {
        uint64_t files, ports, scopes;
    } handled = {handled_rights(sandbox), 0, 0};
    if (sandbox->landlock_abi >= 6)
        handled.scopes =
            SCOPE_SIGNALS | (sandbox->flags & AC_SANDBOX_NETWORK ? 0 : SCOPE_ABSTRACT_SOCKETS);
    struct ruleset ruleset = {RAW(CREATE_RULESET, &handled, sizeof handled, 0), handled.files};
    ac_check(block, AC_STEP_LANDLOCK, ruleset.fd, 0);

    int index = 0;
    AC_EACH(const char, rule, block, AC_RECORD_RULE)
        ac_check(block, AC_STEP_RULE, grant_path(&ruleset, rule[0], rule + 1), index++);
    for (int fd = 0; fd <= 2; fd++)
        grant_stream(&ruleset, fd);
    for (int i = 0; i < ac_move_count(block); i++)
        if (ac_moves(block)[i].target > 2)
            grant_stream(&ruleset, ac_moves(block)[i].target);
    sandbox->ruleset_fd = (int32_t)ruleset.fd;
}

/* Root keeps its rights over files, ids, signals and ports, which the sandbox bounds, and
 * loses those that go round it: modules, raw I/O, BPF, opening by handle and the rest.
 * With no_new_privs, no exec brings them back. */
static long drop_capabilities(int shares_memory)
{
    enum { CHOWN, DAC_OVERRIDE, FOWNER = 3, FSETID, KILL, SETGID, SETUID, BIND = 10, NET_RAW = 13 };
    const uint32_t kept = 1 << CHOWN | 1 << DAC_OVERRIDE | 1 << FOWNER | 1 << FSETID | 1 << KILL |
                          1 << SETGID | 1 << SETUID | 1 << BIND | 1 << NET_RAW;
    uint32_t header[2] = {0x20080522, 0}, excess = 0; /* version 3, and this thread */
    struct {
        uint32_t effective, permitted, inheritable;
    } sets[2];
    long result = RAW(SYS_capget, header, sets);
    if (result < 0)
        return result;
    /* With fewer capabilities than the host we could be traced by its user's other processes,
     * while still in its memory. Unless we are root, the exec leaves only inheritable ones. */
    int at_exec = shares_memory && RAW(SYS_geteuid) != 0;
    for (int i = 0; i < 2; i++) {
        uint32_t mask = i == 0 ? kept : 0;
        excess |= (sets[i].permitted | sets[i].inheritable) & ~mask;
        sets[i].inheritable &= mask;
        if (!at_exec) {
            sets[i].effective &= mask;
            sets[i].permitted &= mask;
        }
    }
    return excess ? RAW(SYS_capset, header, sets) : 0;
}

/* The last step of the set-up, which it would otherwise hinder. It confines one thread. */
void ac_enter_sandbox(struct ac_block *block)
{
    const struct ac_sandbox *sandbox = ac_record(block, AC_RECORD_SANDBOX);
    int ruleset = sandbox->ruleset_fd;
    ac_check(block, AC_STEP_PRIVILEGES, RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1), 0);
    ac_check(block, AC_STEP_PRIVILEGES, drop_capabilities(block->sharing), 0);
    ac_check(block, AC_STEP_LANDLOCK, RAW(RESTRICT_SELF, ruleset, 0), 0);
    RAW(SYS_close, ruleset);
    ac_check(block, AC_STEP_FILTER, ac_install_filter(sandbox), 0);
}
