/* The watchdog: one process for a host, which kills the families of the host's children when the
 * host dies or execs. It reaches what a tether cannot: see _kernel/tether.py.
 *
 * The host writes a struct ac_ward to a pipe as each child is enlisted, and another as each is
 * released. The watchdog only keeps the list, until the pipe ends or the host's pidfd fires. */
#include "keeper.h"

#include <poll.h>
#include <time.h>

enum { TICKS_PER_SECOND = 100, KILL_ROUNDS = 200, ROUND_US = 10000 };

struct ward {
    struct ac_family family;
    int64_t enlisted; /* in the ticks of /proc: a process that was born later is a stranger */
};

static struct ward *wards;
static size_t count, capacity;

static int64_t now_in_ticks(void)
{
    long now[2] = {0, 0};
    RAW(SYS_clock_gettime, CLOCK_BOOTTIME, now);
    return (int64_t)now[0] * TICKS_PER_SECOND + now[1] / (1000000000 / TICKS_PER_SECOND);
}

static void copy_ward(struct ward *to, const struct ward *from)
{
    ac_family_open(&to->family, from->family.leader, from->family.contain, -1, -1);
    to->enlisted = from->enlisted;
}

static void grow(void)
{
    size_t larger = capacity ? 4 * capacity : 256;
    struct ward *moved = ac_map(larger * sizeof *moved);
    if (!moved)
        ac_exit_now(1); /* The host starts another watchdog when it next writes. */
    for (size_t i = 0; i < count; i++)
        copy_ward(&moved[i], &wards[i]);
    if (wards)
        RAW(SYS_munmap, wards, capacity * sizeof *wards);
    wards = moved;
    capacity = larger;
}

static void note(const struct ac_ward *news)
{
    if (news->is_released) {
        size_t i = 0;
        while (i < count && wards[i].family.leader != news->pid)
            i++;
        if (i < count)
            copy_ward(&wards[i], &wards[--count]);
    } else if (news->pid > 1) {
        if (count == capacity)
            grow();
        ac_family_open(&wards[count].family, news->pid, news->contain, -1, -1);
        wards[count++].enlisted = now_in_ticks();
    }
}

/* Returns once the host is gone, and all that it wrote has been read. */
static void listen_to_host(int pipe, int host)
{
    for (struct pollfd watched[2] = {{pipe, POLLIN, 0}, {host, POLLIN, 0}};;) {
        struct ac_ward news[256];
        if (RAW(SYS_ppoll, watched, 2, 0, 0, 0) < 0) {
            ac_sleep_us(ROUND_US);
            continue;
        }
        long size = watched[0].revents ? RAW(SYS_read, pipe, news, sizeof news) : 0;
        if (size <= 0)
            return;
        for (size_t i = 0; i < (size_t)size / sizeof *news; i++)
            note(&news[i]);
    }
}

/* The leaders pass to init, which reaps them when it likes. */
static void look_at_leader(struct ward *ward)
{
    struct ac_stat stat;
    int leader = ward->family.leader;
    if (ac_proc_is_ours() && ac_read_stat(leader, &stat))
        ward->family.is_reaped |= stat.born > ward->enlisted;
    else
        ward->family.is_reaped |= RAW(SYS_getsid, leader) < 0;
}

_Noreturn void ac_watchdog_main(struct ac_block *block)
{
    const int host = block->plan.parent;
    RAW(SYS_setsid); /* so that nothing meant for the host's group or terminal reaches us */
    RAW(SYS_chdir, "/");
    /* A fork of the host may hold the pipe open, so watch the host's pidfd as well. */
    long pidfd = RAW(AC_SYS_PIDFD_OPEN, host, 0);
    const struct ac_move pipe = {ac_handed(block, AC_CHANNEL), 0, 0};
    if (RAW(SYS_getppid) != host)
        pidfd = -1;
    ac_close_others(0, &pipe, 1, (int)pidfd);
    listen_to_host(pipe.source, (int)pidfd);

    for (int round = 0; count && round < KILL_ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            look_at_leader(&wards[i]);
            ac_family_signal(&wards[i].family, SIGKILL, AC_REQUEST_SIGNAL);
        }
        ac_sleep_us(ROUND_US);
        for (; count; count--) {
            look_at_leader(&wards[count - 1]);
            if (!ac_family_is_empty(&wards[count - 1].family))
                break;
        }
    }
    ac_exit_now(0);
}
