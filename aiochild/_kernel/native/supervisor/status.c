/* Reads /proc/PID/status. The only text there that a process chooses is its name, in which the
 * kernel escapes newlines, so a process cannot forge a line. */
#include "supervisor.h"

/* Reads `count` numbers after `key`. */
static bool numbers_after(const char *text, const char *key, int base, uint64_t *numbers, int count)
{
    const char *next = strstr(text, key);
    if (!next)
        return false;
    next += strlen(key);
    for (int i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtoull(next, &end, base);
        if (end == next)
            return false;
        next = end;
    }
    return true;
}

bool sv_parse_status(const char *text, struct sv_status *status)
{
    uint64_t process, threads, umask = 0, uids[SV_ID_KINDS], gids[SV_ID_KINDS];
    const char *groups = strstr(text, "\nGroups:");
    numbers_after(text, "\nUmask:", 8, &umask, 1); /* a zombie has none */
    if (!groups || !numbers_after(text, "\nTgid:", 10, &process, 1) ||
        !numbers_after(text, "\nUid:", 10, uids, SV_ID_KINDS) ||
        !numbers_after(text, "\nGid:", 10, gids, SV_ID_KINDS) ||
        !numbers_after(groups, "\nThreads:", 10, &threads, 1) ||
        !numbers_after(groups, "\nSigPnd:", 16, &status->pending, 1) ||
        !numbers_after(groups, "\nShdPnd:", 16, &status->pending_for_process, 1) ||
        !numbers_after(groups, "\nSigBlk:", 16, &status->blocked, 1) ||
        !numbers_after(groups, "\nCapEff:", 16, &status->capabilities, 1))
        return false;
    for (int kind = 0; kind < SV_ID_KINDS; kind++) {
        status->uids[kind] = (uint32_t)uids[kind];
        status->gids[kind] = (uint32_t)gids[kind];
    }
    status->groups = groups + strlen("\nGroups:");
    status->umask = (uint32_t)umask;
    status->threads = (int)threads;
    status->process = (int)process;
    return true;
}

long sv_read_status(int folder, const char *path, struct sv_status *status)
{
    static char text[1 << 20]; /* room for the 65,536 groups that a process may have */
    SV_INSPECTING;
    long size = ac_read_text(folder, path, text, sizeof text);
    if (size < 0)
        return size == -ENOENT ? -ESRCH : size;
    return sv_parse_status(text, status) ? 0 : -EIO;
}
