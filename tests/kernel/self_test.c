/* The C core without Python, for other CPUs, other libcs and the sanitizers.
 *
 *     self-test KEEPER
 *
 * It is also the program that it spawns. As PID 1 it mounts what it needs, and
 * powers the machine off at the end. */
#include "native.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define CHECK(fact)                                                 \
    do {                                                            \
        if (!(fact)) {                                              \
            printf("line %d is not true: %s\n", __LINE__, #fact);   \
            exit(1);                                                \
        }                                                           \
    } while (0)

static char self[4096], keeper[4096];
static int ends[AC_PIPES]; /* ours, of the latest child */

/* A block that runs `program first second` with A=b as its environment. */
static struct ac_block *plan(const char *program, const char *first, const char *second,
                             const struct ac_move *moves, uint32_t count)
{
    char data[16384], *end = mempcpy(data, moves, count * sizeof *moves);
    const char *strings[] = {program, "", "", "name", first, second, "A=b"};
    for (size_t i = 0; i < sizeof strings / sizeof *strings; i++)
        end = stpcpy(end, strings[i]) + 1;
    size_t keeper_at = (size_t)(end - data), size = (size_t)(stpcpy(end, keeper) + 1 - data);
    const uint32_t flags = AC_CLOSE_OTHERS | AC_TETHER | AC_NEW_GROUP;
    struct ac_block *block = ac_block_new(0);
    ssize_t room = ac_block_load(block, data, size, "", 0, AC_KEPT, count, 0, 3, 1);
    CHECK(room > 0 && ac_block_free(block) == 0 && (block = ac_block_new((size_t)room)));
    CHECK(ac_block_load(block, data, size, "", 0, flags, count, 0, 3, 1) == 0);
    block->plan.keeper_at = (uint32_t)keeper_at;
    return block;
}

static void until_readable(int fd)
{
    CHECK(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 60000) == 1);
}

/* Launches, sends `signal` if it is not 0, and returns the wait status. */
static int finish(struct ac_block *block, int backend, const struct ac_lane *lane, int signal)
{
    struct ac_exit outcome;
    int pid = ac_launch(block, backend, lane);
    CHECK(pid > 1 && block->tether[0] > 2);
    if (signal)
        CHECK(ac_tether_signal(block->tether[0], block->tether[1], signal) == 0);
    until_readable(block->exit_fd);
    CHECK(ac_wait(block->pidfd, pid, 0, &outcome) == 1);
    if (block->waiter)
        ac_waiter_join(block->waiter);
    close(block->exit_fd);
    ac_close_all(block->tether, 2);
    memcpy(ends, block->our_ends, sizeof ends);
    CHECK(ac_block_free(block) == 0);
    return outcome.status;
}

static void test_output(int backend, int with_lane, uint32_t flags)
{
    int pair[2];
    char text[16] = "";
    CHECK(ac_socket_pair(pair, 0) == 0);
    struct ac_lane lane = {pair[0], pair[1], ac_lane_cookie(pair[0]), ac_lane_cookie(pair[1])};
    struct ac_move moves[] = {{AC_FROM_PIPE, 0, 0}, {AC_FROM_PIPE, 1, 0}};
    struct ac_block *block = plan(self, "say", "hello", moves, 2);
    block->plan.flags |= flags;
    block->plan.gid = getgid();
    CHECK(finish(block, backend, with_lane ? &lane : NULL, 0) == 42 << 8);
    CHECK(read(ends[1], text, sizeof text) == 7 && !strcmp(text, "hello b"));
    CHECK(ac_write(ends[0], "x", 1) == -EPIPE);
    ac_close_all(ends, AC_PIPES);
    ac_close_all(pair, 2);
}

static void test_failure(int backend)
{
    struct ac_report report;
    struct ac_move moves[] = {{1, 3, 0}, {1, 4, 0}, {1, 5, 0}}; /* over the report's pipe */
    struct ac_block *block = plan("/no/such", "", "", moves, 3);
    block->plan.flags |= AC_CONFIRM;
    CHECK(finish(block, backend, NULL, 0) == 127 << 8);
    CHECK(read(ends[AC_REPORT_PIPE], &report, sizeof report) == sizeof report);
    CHECK(report.step == AC_STEP_EXEC && report.error == ENOENT);
    ac_close_all(ends, AC_PIPES);
}

static void test_keeper(int backend)
{
    int channel[2], pidfd;
    CHECK(ac_socket_pair(channel, 0) == 0);
    struct ac_move move = {channel[1], AC_CHANNEL, 0};
    struct ac_block *outer = plan(self, "orphan", "", &move, 1);
    outer->plan.flags |= AC_KEPT;
    int pid = ac_launch(outer, backend, NULL);
    CHECK(pid > 1);

    for (int kind = AC_STARTED; kind <= AC_EMPTY; kind += kind == AC_STARTED ? 2 : 1) {
        struct ac_message message;
        until_readable(channel[0]);
        CHECK(ac_message_receive(channel[0], &message, &pidfd) == sizeof message);
        CHECK(message.kind == kind && (pidfd >= 0) == (kind == AC_STARTED));
        if (kind == AC_STARTED)
            CHECK(ac_request_signal(channel[0], SIGCONT) > 0);
        if (kind == AC_EXITED)
            CHECK(message.exit.status == 7 << 8 && ac_request_signal(channel[0], SIGKILL) > 0);
    }
    CHECK(waitpid(pid, NULL, 0) == pid && ac_block_free(outer) == 0);
}

static int act_as_child(char **argv)
{
    if (!strcmp(argv[1], "say"))
        return dprintf(1, "%s %s", argv[2], getenv("A")) > 0 && getpgrp() == getpid() ? 42 : 1;
    if (!strcmp(argv[1], "orphan") && fork() > 0)
        _exit(7);
    setsid();
    return (int)sleep(120);
}

int main(int argc, char **argv)
{
    if (argc == 3)
        _exit(act_as_child(argv));
    CHECK(argc == 2);
    if (getpid() == 1)
        CHECK(mkdir("/proc", 0555) == 0 && mount("proc", "/proc", "proc", 0, NULL) == 0);
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    strncpy(keeper, argv[1], sizeof keeper - 1);
    int calls = ac_probe_calls();
    CHECK(ac_probe_group(calls & AC_HAS_PIDFD) & AC_HAS_TETHER);
    CHECK(ac_probe_exec(keeper) == AC_TRAMPOLINE);
    CHECK(calls >= 0 && ac_probe_child(calls & AC_HAS_PIDFD) >= 0);
    int first = calls & AC_HAS_CLONE3 ? AC_CLONE3 : calls & AC_HAS_PIDFD ? AC_CLONE : AC_VFORK;
    for (int backend = first; backend <= AC_VFORK; backend++) {
        for (int round = 0; round < 10; round++) {
            test_output(backend, 0, 0);
            test_output(backend, 0, AC_SET_GID);
            if (AC_TRAMPOLINE && backend != AC_VFORK && calls & AC_HAS_CLOSE_RANGE)
                test_output(backend, 1, 0);
            test_failure(backend);
            struct ac_move none = {0};
            CHECK(finish(plan(self, "sleep", "", &none, 0), backend, NULL, SIGKILL) == SIGKILL);
        }
        if (backend != AC_VFORK)
            test_keeper(backend);
        printf("%s: ok\n", (const char *[]){"clone3", "clone", "vfork"}[backend]);
    }
    puts("self-test passed");
    fflush(stdout);
    if (getpid() == 1)
        reboot(RB_POWER_OFF);
    return 0;
}
