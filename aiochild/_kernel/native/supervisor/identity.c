/* Gives the supervisor's thread the ids, groups and capabilities of the caller, so that the
 * kernel permits it no more than it would permit the caller.
 *
 * The calls are raw, since libc's would change the keeper's other thread too. The real and saved
 * ids stay the keeper's: they keep the way back open, and keep the child from signalling us. */
#include "supervisor.h"

enum { MOST_GROUPS = 65536 };

static bool ids_can_differ;
static uint64_t permitted; /* the keeper's capabilities */
static uint64_t callers;   /* those of them that the caller has */
static uint64_t effective;
static int inspections; /* how many SV_INSPECTING blocks we are in */

static struct {
    bool is_known;
    uint32_t uids[SV_ID_KINDS], gids[SV_ID_KINDS];
    char *groups;
} current;

struct capability_sets {
    uint32_t effective, permitted, inheritable;
};

static long capability_call(long number, struct capability_sets halves[2])
{
    uint32_t header[2] = {0x20080522, 0}; /* version 3, and this thread */
    return RAW(number, header, halves);
}

static void set_effective(uint64_t wanted)
{
    struct capability_sets halves[2] = {
        {(uint32_t)wanted, (uint32_t)permitted, 0},
        {(uint32_t)(wanted >> 32), (uint32_t)(permitted >> 32), 0},
    };
    if (capability_call(SYS_capset, halves) < 0)
        abort(); /* to go on would be to act with the wrong rights */
    effective = wanted;
}

static void update_effective(void)
{
    enum { DAC_OVERRIDE = 1 << 1, SYS_PTRACE = 1 << 19 };
    uint64_t wanted = callers | (inspections ? permitted & (DAC_OVERRIDE | SYS_PTRACE) : 0);
    if (wanted != effective)
        set_effective(wanted);
}

int sv_raise_capabilities(void)
{
    inspections++;
    update_effective();
    return 0;
}

void sv_lower_capabilities(int *unused)
{
    (void)unused;
    inspections--;
    update_effective();
}

long sv_identity_begin(void)
{
    struct capability_sets halves[2] = {{0}};
    long result = capability_call(SYS_capget, halves);
    permitted = halves[0].permitted | (uint64_t)halves[1].permitted << 32;
    callers = effective = halves[0].effective | (uint64_t)halves[1].effective << 32;
    /* The child has no_new_privs, so it can take no id that the keeper could not. */
    ids_can_differ = permitted || getuid() != geteuid() || getgid() != getegid();
    if (result < 0 || !ids_can_differ)
        return result;
    struct sv_status own;
    if ((result = sv_read_status(AT_FDCWD, "/proc/self/status", &own)) < 0)
        return result;
    current.groups = strndup(own.groups, strcspn(own.groups, "\n"));
    return current.groups ? 0 : -ENOMEM;
}

static long set_groups(const char *line)
{
    static gid_t groups[MOST_GROUPS];
    size_t size = strcspn(line, "\n"), count = 0;
    if (strlen(current.groups) == size && !memcmp(current.groups, line, size))
        return 0;
    char *copy = strndup(line, size), *end;
    if (!copy)
        return -ENOMEM;
    for (char *next = copy; count < MOST_GROUPS; next = end, count++) {
        groups[count] = (gid_t)strtoul(next, &end, 10);
        if (end == next)
            break;
    }
    set_effective(permitted);
    long result = RAW(SYS_setgroups, count, groups);
    free(result < 0 ? copy : current.groups);
    if (result == 0)
        current.groups = copy;
    return result;
}

/* setfsuid and setfsgid report no error. Each returns the id as it was before. */
static long set_file_id(long number, uint32_t id)
{
    RAW(number, id);
    return (uint32_t)RAW(number, id) == id ? 0 : -EPERM;
}

static long set_ids(const struct sv_status *status)
{
    if (current.is_known && !memcmp(current.uids, status->uids, sizeof current.uids) &&
        !memcmp(current.gids, status->gids, sizeof current.gids))
        return 0;
    set_effective(permitted);
    long result = RAW(SYS_setresgid, -1, status->gids[SV_EFFECTIVE], -1);
    if (result == 0)
        result = set_file_id(SYS_setfsgid, status->gids[SV_FILES]);
    if (result == 0)
        result = RAW(SYS_setresuid, -1, status->uids[SV_EFFECTIVE], -1);
    /* The kernel changes the effective capabilities whenever a uid becomes or stops being 0. */
    set_effective(permitted);
    if (result == 0)
        result = set_file_id(SYS_setfsuid, status->uids[SV_FILES]);
    set_effective(permitted);
    current.is_known = result == 0;
    memcpy(current.uids, status->uids, sizeof current.uids);
    memcpy(current.gids, status->gids, sizeof current.gids);
    return result;
}

long sv_become_caller(struct sv_call *call)
{
    if (!ids_can_differ)
        return 0;
    const struct sv_status *status = sv_status_of(call);
    if (!status)
        return -ESRCH;
    long result = set_groups(status->groups);
    if (result == 0)
        result = set_ids(status);
    callers = status->capabilities & permitted;
    update_effective();
    return result;
}

/* Call it before making a file. The umask is the whole keeper's, which makes no more files. */
long sv_use_umask(struct sv_call *call)
{
    const struct sv_status *status = sv_status_of(call);
    if (!status)
        return -ESRCH;
    umask(status->umask);
    return 0;
}
