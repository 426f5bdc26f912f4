/* The child's descriptor table. The rules of child.c apply. */
#include "native.h"

#include <limits.h>
#include <sys/resource.h>

struct kept {
    int lowest, also, directory;
    const struct ac_move *moves;
    size_t count;
};

/* The first descriptor to keep at or above `from`, or INT_MAX. */
static int next_kept(const struct kept *kept, int from)
{
    int next = kept->also >= from ? kept->also : INT_MAX;
    for (size_t i = 0; i < kept->count; i++)
        if (kept->moves[i].source >= from && kept->moves[i].source < next)
            next = kept->moves[i].source;
    return next;
}

static void close_unless_kept(int fd, void *context)
{
    const struct kept *kept = context;
    if (fd >= kept->lowest && fd != kept->directory && next_kept(kept, fd) != fd)
        RAW(SYS_close, fd);
}

static void close_one_by_one(struct kept *kept)
{
    kept->directory = (int)ac_open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (kept->directory >= 0) {
        long result = ac_each_number(kept->directory, close_unless_kept, kept);
        RAW(SYS_close, kept->directory);
        if (result == 0)
            return;
    }
    /* The hard limit, since the soft one may have been lowered past open descriptors. */
    uint64_t limit[2] = {0, 1 << 20};
    RAW(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, limit);
    for (uint64_t fd = 0; fd < limit[1] && fd < 1 << 20; fd++)
        close_unless_kept((int)fd, kept);
}

/* Closes everything from `lowest` up, but for the sources of `keep`, and `also`. */
void ac_close_others(int lowest, const struct ac_move *keep, size_t count, int also)
{
    struct kept kept = {lowest, also, -1, keep, count};
    for (int from = lowest;;) {
        int next = next_kept(&kept, from);
        if (next > from && RAW(AC_SYS_CLOSE_RANGE, from, next - 1, 0) < 0) {
            close_one_by_one(&kept);
            return;
        }
        if (next == INT_MAX)
            return;
        from = next + 1;
    }
}

/* The child starts on the parent's own table. It copies the low end of it, and
 * fetches its descriptors from the lane, in the order of send_on_lane. */
void ac_take_lane(struct ac_block *block)
{
    struct ac_plan *plan = &block->plan;
    struct ac_move *moves = ac_moves(block);
    int reports = plan->report_fd >= 0;
    plan->report_fd = -1; /* until the unshare succeeds, every descriptor is the parent's */
    long result = RAW(AC_SYS_CLOSE_RANGE, plan->lane_floor, ~0U, AC_CLOSE_RANGE_UNSHARE);
    ac_check(block, AC_STEP_LANE, result, 0);
    if (ac_lane_cookie(plan->lane_fd) != plan->lane_cookie)
        ac_fail(block, AC_STEP_LANE, -EBADF, 0);
    ac_close_others(3, 0, 0, plan->lane_fd);

    int fds[AC_LANE_CAPACITY];
    size_t count = AC_LANE_CAPACITY, wanted = (size_t)reports, used = 0;
    char byte;
    ac_check(block, AC_STEP_LANE, ac_receive_rights(plan->lane_fd, &byte, 1, fds, &count), 0);
    __atomic_store_n(&block->received, 1, __ATOMIC_RELEASE);
    for (int i = 0; i < ac_move_count(block); i++)
        wanted += moves[i].source >= 0;
    if (count != wanted)
        ac_fail(block, AC_STEP_LANE, -EMFILE, 0);
    if (reports)
        plan->report_fd = fds[used++];
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].source >= 0)
            moves[i].source = fds[used++];
}

static int is_target(struct ac_block *block, long fd)
{
    for (int i = 0; i < ac_move_count(block); i++)
        if (ac_moves(block)[i].target == fd)
            return 1;
    return 0;
}

/* Returns a copy of `fd` that no move will overwrite. It takes the lowest such
 * number, because there may be no room above the highest target. */
static int step_aside(struct ac_block *block, int fd, int index)
{
    for (long copy = 2;;) {
        copy = RAW(SYS_fcntl, fd, F_DUPFD_CLOEXEC, copy + 1);
        ac_check(block, AC_STEP_DESCRIPTOR, copy, index);
        if (!is_target(block, copy))
            return (int)copy;
        RAW(SYS_close, copy);
    }
}

/* Returns `fd`, or a copy if a move will overwrite it. */
int ac_out_of_the_way(struct ac_block *block, int fd)
{
    return is_target(block, fd) ? step_aside(block, fd, 0) : fd;
}

/* Without `handed_too`, the handed descriptors stay open for the rest of the set-up. */
void ac_close_sources(struct ac_block *block, int handed_too)
{
    const struct ac_move *moves = ac_moves(block);
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].source > 2 && !is_target(block, moves[i].source) &&
            (handed_too || moves[i].target >= AC_HOLD))
            RAW(SYS_close, moves[i].source);
}

/* Comes first: an open or an exec that blocks must not hold others' pipes. */
void ac_let_go_of_others(struct ac_block *block)
{
    if (block->plan.flags & AC_CLOSE_OTHERS)
        ac_close_others(3, ac_moves(block), (size_t)ac_move_count(block), block->plan.report_fd);
    __atomic_store_n(&block->holding, 0, __ATOMIC_RELEASE);
    RAW(SYS_futex, &block->holding, AC_FUTEX_WAKE, 1);
}

/* A path such as /dev/fd/N means the caller's N, which may have another number here. */
static long open_again(int fd, int flags)
{
    char path[AC_FD_PATH_SIZE];
    return ac_open(ac_fd_path(path, fd), flags);
}

/* Carries out the moves. */
void ac_place_descriptors(struct ac_block *block)
{
    struct ac_plan *plan = &block->plan;
    struct ac_move *moves = ac_moves(block);
    int count = ac_move_count(block);
    const char *path = 0;

    for (int i = 0; i < count; i++) {
        if (moves[i].source != AC_FROM_PATH)
            continue;
        path = ac_next_record(block, AC_RECORD_PATH, path);
        int held = i + 1 < count && moves[i + 1].target == AC_HOLD;
        long fd = held ? open_again(moves[i + 1].source, moves[i].detail)
                       : ac_open(path, moves[i].detail);
        moves[i].source = (int)ac_check(block, AC_STEP_OPEN, fd, i);
    }

    /* Two passes make swaps and cycles safe. */
    if (plan->report_fd >= 0)
        plan->report_fd = ac_out_of_the_way(block, plan->report_fd);
    for (int i = 0; i < count; i++) {
        int source = moves[i].source;
        if (source >= 0 && source != moves[i].target && is_target(block, source))
            moves[i].source = step_aside(block, source, i);
    }
    for (int i = 0; i < count; i++) {
        int source = moves[i].source == AC_FROM_STDOUT ? 1 : moves[i].source;
        if (source == moves[i].target)
            ac_check(block, AC_STEP_DESCRIPTOR, RAW(SYS_fcntl, source, F_SETFD, 0), i);
        else if (moves[i].target >= 0)
            ac_check(block, AC_STEP_DESCRIPTOR, RAW(SYS_dup3, source, moves[i].target, 0), i);
    }

    if (plan->flags & AC_CLOSE_OTHERS)
        ac_close_sources(block, 0);
}
