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

static char records[16384];
static size_t records_size;

/* Adds a record to the next plan. */
static void add(uint32_t tag, const void *body, size_t size)
{
    const struct ac_record header = {tag, (uint32_t)size};
    memcpy(mempcpy(records + records_size, &header, sizeof header), body, size);
    records_size += sizeof header + (size | 7) + 1;
}

/* A block that runs `program first second` with A=b as its environment. */
static struct ac_block *plan(const char *program, const char *first, const char *second,
                             const struct ac_move *moves, uint32_t count)
{
    char arguments[64], data[sizeof(struct ac_plan) + sizeof records];
    int size = snprintf(arguments, sizeof arguments, "name%c%s%c%s", 0, first, 0, second);
    add(AC_RECORD_MOVES, moves, count * sizeof *moves);
    add(AC_RECORD_PROGRAM, program, strlen(program));
    add(AC_RECORD_ARGUMENTS, arguments, (size_t)size + 1);
    add(AC_RECORD_ENVIRONMENT, "A=b", 4);
    add(AC_RECORD_KEEPER, keeper, strlen(keeper));
    const struct ac_plan header = {.size = records_size,
                                   .flags = AC_CLOSE_OTHERS | AC_TETHER | AC_NEW_GROUP};
    size_t total = (size_t)((char *)mempcpy(mempcpy(data, &header, sizeof header), records,
                                            records_size) - data);
    memset(records, 0, sizeof records);
    records_size = 0;
    struct ac_block *block = ac_block_new(0);
    CHECK(ac_block_load(block, data, total) == -ENOSPC && ac_block_free(block) == 0);
    CHECK((block = ac_block_new(ac_block_room(total))) && ac_block_load(block, data, total) == 0);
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
        CHECK(kill(pid, signal) == 0);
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

static void test_output(int backend, int with_lane, int changes_group)
{
    int pair[2];
    char text[16] = "";
    CHECK(ac_socket_pair(pair, 0) == 0);
    struct ac_lane lane = {pair[0], pair[1], ac_lane_cookie(pair[0]), ac_lane_cookie(pair[1])};
    struct ac_move moves[] = {{AC_FROM_PIPE, 0, 0}, {AC_FROM_PIPE, 1, 0}};
    if (changes_group)
        add(AC_RECORD_IDENTITY, &(struct ac_identity){-1, getgid(), 0}, sizeof(struct ac_identity));
    struct ac_block *block = plan(self, "say", "hello", moves, 2);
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
    outer->plan.contain = AC_CONTAIN_TREE;
    int pid = ac_launch(outer, backend, NULL);
    CHECK(pid > 1);

    for (int kind = AC_STARTED; kind <= AC_EMPTY; kind += kind == AC_STARTED ? 2 : 1) {
        char packet[AC_PACKET_CAPACITY];
        struct ac_message message;
        until_readable(channel[0]);
        CHECK(ac_message_receive(channel[0], packet, &pidfd) == sizeof message);
        memcpy(&message, packet, sizeof message);
        CHECK(message.kind == kind && (pidfd >= 0) == (kind == AC_STARTED));
        if (kind == AC_STARTED)
            CHECK(ac_request(channel[0], AC_REQUEST_SIGNAL, SIGCONT) > 0);
        if (kind == AC_EXITED)
            CHECK(message.exit.status == 7 << 8 &&
                  ac_request(channel[0], AC_REQUEST_SIGNAL, SIGKILL) > 0);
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
        for (int round = 0; round < 3; round++) {
            test_output(backend, 0, 0);
            test_output(backend, 0, 1);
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
