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
#include <sys/eventfd.h>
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

static char self[4096];

/* A block that runs `program first second` with A=b as its environment. */
static struct ac_block *plan(const char *program, const char *first, const char *second,
                             const struct ac_move *moves, uint32_t count)
{
    char data[8192], *end = mempcpy(data, moves, count * sizeof *moves);
    const char *strings[] = {program, "", "", "name", first, second, "A=b"};
    for (size_t i = 0; i < sizeof strings / sizeof *strings; i++)
        end = stpcpy(end, strings[i]) + 1;
    struct ac_block *block = ac_block_new(ac_room((size_t)(end - data), 4));
    CHECK(block && ac_block_load(block, data, (size_t)(end - data), 5) == -ENOBUFS);
    CHECK(ac_block_load(block, data, (size_t)(end - data), 4) == 0);
    block->plan.flags = AC_CLOSE_OTHERS | AC_TETHER | AC_NEW_GROUP;
    block->plan.move_count = count;
    block->plan.argument_count = 3;
    block->plan.variable_count = 1;
    return block;
}

static void until_readable(int fd)
{
    CHECK(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 60000) == 1);
}

/* Launches, sends `signal` if it is not 0, and returns the wait status. */
static int finish(struct ac_block *block, int backend, int signal)
{
    struct ac_waiter *waiter = NULL;
    struct ac_exit outcome;
    int fd = backend == AC_VFORK ? eventfd(0, 0) : -1;
    int pid = fd < 0 ? ac_launch(block, backend) : ac_launch_in_thread(block, fd, &waiter);
    CHECK(pid > 1);
    if (signal)
        CHECK((waiter ? kill(pid, signal) : ac_pidfd_signal(block->pidfd, signal, 0)) == 0);
    until_readable(fd = waiter ? fd : block->pidfd);
    CHECK(ac_wait(block->pidfd, pid, 0, &outcome) == 1);
    if (waiter)
        ac_waiter_join(waiter);
    close(fd);
    CHECK(ac_block_free(block) == 0);
    return outcome.status;
}

static void test_output(int backend, int with_lane)
{
    int output[2], lane[2];
    char text[16] = "";
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, lane) == 0 && pipe(output) == 0);
    struct ac_block *block = plan(self, "say", "hello", &(struct ac_move){output[1], 1, 0}, 1);
    if (with_lane) {
        block->plan.lane_fd = lane[1];
        block->plan.lane_floor = lane[1] + 1;
        block->plan.lane_cookie = ac_lane_cookie(lane[1]);
        CHECK(ac_lane_send(block, lane[0], ac_lane_cookie(lane[0])) == 1);
    }
    CHECK(finish(block, backend, 0) == 42 << 8);
    CHECK(read(output[0], text, sizeof text) == 7 && !strcmp(text, "hello b"));
    close(output[0]);
    CHECK(ac_write(output[1], "x", 1) == -EPIPE);
    close(output[1]), close(lane[0]), close(lane[1]);
}

static void test_failure(int backend)
{
    int ends[2];
    struct ac_report report;
    CHECK(pipe2(ends, O_CLOEXEC) == 0);
    struct ac_block *block = plan("/no/such", "", "", &(struct ac_move){1, ends[1], 0}, 1);
    block->plan.report_fd = ends[1];
    CHECK(finish(block, backend, 0) == 127 << 8);
    CHECK(read(ends[0], &report, sizeof report) == sizeof report);
    CHECK(report.step == AC_STEP_EXEC && report.error == ENOENT);
    close(ends[0]), close(ends[1]);
}

static void test_keeper(const char *keeper, int backend)
{
    int channel[2], file = memfd_create("plan", 0), pidfd;
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0);
    struct ac_move moves[] = {{channel[1], 20, 0}, {file, 21, 0}};
    struct ac_block *inner = plan(self, "orphan", "", moves, 0);
    inner->plan.parent = getpid();
    CHECK(write(file, inner, sizeof *inner + inner->plan.data_size) > 0);
    CHECK(ac_block_free(inner) == 0 && ac_request_signal(channel[0], SIGCONT) > 0);
    struct ac_block *outer = plan(keeper, "20", "21", moves, 2);
    outer->plan.signal_mask = ~(uint64_t)0;
    int pid = ac_launch(outer, backend);
    CHECK(pid > 1);
    for (int kind = AC_STARTED; kind <= AC_EMPTY; kind += kind == AC_STARTED ? 2 : 1) {
        struct ac_message message;
        until_readable(channel[0]);
        CHECK(ac_message_receive(channel[0], &message, &pidfd) == sizeof message);
        CHECK(message.kind == kind && (pidfd >= 0) == (kind == AC_STARTED));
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
    int calls = ac_probe_calls();
    CHECK(calls >= 0 && ac_probe_child(calls & AC_HAS_PIDFD) >= 0);
    int first = calls & AC_HAS_CLONE3 ? AC_CLONE3 : calls & AC_HAS_PIDFD ? AC_CLONE : AC_VFORK;
    for (int backend = first; backend <= AC_VFORK; backend++) {
        for (int round = 0; round < 10; round++) {
            test_output(backend, 0);
            if (AC_TRAMPOLINE && backend != AC_VFORK && calls & AC_HAS_CLOSE_RANGE)
                test_output(backend, 1);
            test_failure(backend);
            struct ac_move none = {0};
            CHECK(finish(plan(self, "sleep", "", &none, 0), backend, SIGKILL) == SIGKILL);
        }
        if (backend != AC_VFORK)
            test_keeper(argv[1], backend);
        printf("%s: ok\n", (const char *[]){"clone3", "clone", "vfork"}[backend]);
    }
    puts("self-test passed");
    fflush(stdout);
    if (getpid() == 1)
        reboot(RB_POWER_OFF);
    return 0;
}
