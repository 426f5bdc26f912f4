/* Confines the child with Landlock, fewer capabilities and a seccomp filter, as the plan's records
 * say. Any step that fails ends the child. The rules of child.c apply. */
#include "native.h"

#include <sys/prctl.h>
#include <sys/stat.h>

enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };

/* Those of Landlock's rights that a rule for a single file may have. */
enum {
    EXECUTE = 1 << 0,
    WRITE_FILE = 1 << 1,
    READ_FILE = 1 << 2,
    TRUNCATE = 1 << 14,
    IOCTL_DEV = 1 << 15,
    RESOLVE_UNIX = 1 << 16,
    OF_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
};

int ac_landlock_abi(void)
{
    enum { ASK_VERSION = 1 };
    return (int)RAW(CREATE_RULESET, 0, 0, ASK_VERSION);
}

/* A kernel that takes filters gets as far as reading this one, which is not there. */
int ac_can_filter(void)
{
    enum { FILTER_MODE = 2 };
    return AC_CAN_FILTER && RAW(SYS_prctl, PR_SET_SECCOMP, FILTER_MODE, 0) == -EFAULT;
}

static long grant(const struct ac_sandbox *sandbox, long fd, uint64_t rights)
{
    enum { PATH_BENEATH = 1 };
    struct {
        uint64_t rights;
        int32_t fd;
    } rule = {rights & sandbox->file_rights, (int32_t)fd};
    return rule.rights ? RAW(ADD_RULE, sandbox->ruleset_fd, PATH_BENEATH, &rule, 0) : 0;
}

/* The host has found the user's paths already. One that cannot be opened now is granted nothing. */
static long unless_out_of_reach(long error)
{
    return error == -ENOENT || error == -ENOTDIR || error == -EACCES ? 0 : error;
}

static long grant_path(const struct ac_sandbox *sandbox, int folder, const char *path, int flags,
                       uint64_t rights)
{
    long fd = RAW(SYS_openat, folder, path, O_PATH | O_CLOEXEC | flags);
    if (fd < 0)
        return unless_out_of_reach(fd);
    long result = grant(sandbox, fd, rights);
    if (result == -EINVAL) /* not a folder */
        result = grant(sandbox, fd, rights & OF_FILES);
    RAW(SYS_close, fd);
    return result == -EBADFD ? 0 : result; /* Landlock does not guard a pipe or a namespace */
}

struct entries {
    const struct ac_sandbox *sandbox;
    const char *skipped;
    uint64_t rights;
};

static long grant_entry(int folder, const char *name, void *context)
{
    const struct entries *entries = context;
    for (const char *skipped = entries->skipped; *skipped; skipped = ac_next_string(skipped))
        if (ac_is_same_string(name, skipped))
            return 0;
    return grant_path(entries->sandbox, folder, name, O_NOFOLLOW, entries->rights);
}

static long add_rule(const struct ac_sandbox *sandbox, const struct ac_rule *rule)
{
    const char *path = (const char *)(rule + 1);
    struct entries entries = {sandbox, ac_next_string(path), rule->rights};
    if (!*entries.skipped)
        return grant_path(sandbox, AT_FDCWD, path, 0, rule->rights);
    long folder = ac_open(path, O_RDONLY | O_DIRECTORY);
    if (folder < 0)
        return unless_out_of_reach(folder);
    long result = ac_each_entry((int)folder, grant_entry, &entries);
    RAW(SYS_close, folder);
    return result;
}

/* Lets /dev/stdout and the like be opened again, for what the descriptor itself allows.
 * Landlock takes no rule for a pipe or a socket, and needs none. */
static void grant_stream(const struct ac_sandbox *sandbox, int fd)
{
#if AC_CAN_FILTER /* where libc's struct stat is the kernel's */
    struct stat status;
    long flags = RAW(SYS_fcntl, fd, F_GETFL), mode = flags & 3;
    if (flags < 0 || flags & O_PATH || RAW(SYS_fstat, fd, &status) < 0 || S_ISDIR(status.st_mode))
        return;
    uint64_t rights = mode == O_RDONLY || mode == O_RDWR ? READ_FILE : 0;
    if (mode == O_WRONLY || mode == O_RDWR)
        rights |= WRITE_FILE | TRUNCATE | IOCTL_DEV;
    grant(sandbox, fd, rights);
#else
    (void)sandbox, (void)fd;
#endif
}

/* Makes the namespaces, and builds the ruleset. Call it once the descriptors are in place, and
 * before rlimits or a change of ids could keep a path from being opened. */
void ac_prepare_sandbox(struct ac_block *block)
{
    struct ac_sandbox *sandbox = ac_record(block, AC_RECORD_SANDBOX);
    if (ac_record(block, AC_RECORD_NAMESPACES) && ac_enter_namespaces(block))
        sandbox->capabilities = 0; /* a new user namespace gave it them all, and it had none */

    long fd = RAW(CREATE_RULESET, sandbox, offsetof(struct ac_sandbox, capabilities), 0);
    sandbox->ruleset_fd = (int32_t)ac_check(block, AC_STEP_LANDLOCK, fd, 0);
    int index = 0;
    AC_EACH(const struct ac_rule, rule, block, AC_RECORD_RULE)
        ac_check(block, AC_STEP_RULE, add_rule(sandbox, rule), index++);
    for (int stream = 0; stream <= 2; stream++)
        grant_stream(sandbox, stream);
    const struct ac_move *moves = ac_moves(block);
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].target > 2)
            grant_stream(sandbox, moves[i].target);
}

/* With no_new_privs, no exec brings them back. */
static long drop_capabilities(uint32_t kept, int shares_memory)
{
    uint32_t header[2] = {0x20080522, 0}, excess = 0; /* version 3, and this thread */
    struct {
        uint32_t effective, permitted, inheritable;
    } sets[2];
    long result = RAW(SYS_capget, header, sets);
    if (result < 0)
        return result;
    /* With fewer capabilities than the keeper we could be traced by its user's other processes,
     * while still in its memory. Unless we are root, the exec leaves only inheritable ones. */
    int at_exec = shares_memory && kept && RAW(SYS_geteuid) != 0;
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

static void install_filter(struct ac_block *block)
{
    enum { FILTER_MODE = 2, INSTRUCTION_SIZE = 8 };
    const void *instructions = ac_record(block, AC_RECORD_FILTER);
    struct {
        uint16_t count;
        const void *instructions;
    } program = {(uint16_t)(ac_body_size(instructions) / INSTRUCTION_SIZE), instructions};
    if (ac_record(block, AC_RECORD_SUPERVISOR))
        ac_submit_to_supervisor(block, &program);
    else
        ac_check(block, AC_STEP_FILTER, RAW(SYS_prctl, PR_SET_SECCOMP, FILTER_MODE, &program), 0);
}

/* The last step of the set-up, which it would otherwise hinder. It confines one thread. */
void ac_enter_sandbox(struct ac_block *block)
{
    const struct ac_sandbox *sandbox = ac_record(block, AC_RECORD_SANDBOX);
    ac_check(block, AC_STEP_PRIVILEGES, RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1), 0);
    ac_check(block, AC_STEP_PRIVILEGES, drop_capabilities(sandbox->capabilities, block->sharing), 0);
    ac_check(block, AC_STEP_LANDLOCK, RAW(RESTRICT_SELF, sandbox->ruleset_fd, 0), 0);
    RAW(SYS_close, sandbox->ruleset_fd);
    if (ac_record(block, AC_RECORD_FILTER)) /* A line of a shell session has inherited one. */
        install_filter(block);
}
