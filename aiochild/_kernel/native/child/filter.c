/* The sandbox's seccomp filter, for what Landlock leaves open. The rules of child.c apply.
 *
 * The kernel compiles it at every start, and runs it once for each system call's number to
 * learn which are always allowed. So it is short, and most numbers leave it early. */
#include "native.h"

#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#if AC_CAN_FILTER

#ifdef __x86_64__
#define NATIVE_ABI 0xC000003E
#else
#define NATIVE_ABI 0xC00000B7
#endif

/* From IO_URING_SETUP to FSPICK there is only io_uring, and the newer way to mount. */
enum { IO_URING_SETUP = 425, FSPICK = 433, CLONE3 = 435, OPENAT2 = 437, X32_CALLS = 0x40000000 };
enum { SESSION_TO_PARENT = 18 };
enum { LOAD = 0x20, AND = 0x54, IF_EQUAL = 0x15, IF_AT_LEAST = 0x35, RETURN = 0x06 };
enum { NUMBER = 0, ABI = 4, ARGUMENTS = 16 }; /* offsets in struct seccomp_data */

/* Where a jump goes. Each lies after all the jumps to it. */
enum {
    NEXT,
    NEWER_CALLS,
    SOCKET,
    IOCTL,
    KEYCTL,
    PRLIMIT,
    OPEN,
    OPENAT,
    OPEN_FLAGS,
    ALLOW,
    DENY,
    MISSING,
    KILL,
    LABELS
};

struct program {
    struct {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t value;
    } steps[48];
    int size, places[LABELS];
};

static void branch(struct program *program, int code, uint32_t value, int if_true, int if_false)
{
    int at = program->size++;
    program->steps[at].code = (uint16_t)code;
    program->steps[at].value = value;
    program->steps[at].if_true = (uint8_t)if_true;
    program->steps[at].if_false = (uint8_t)if_false;
}

static void step(struct program *program, int code, uint32_t value)
{
    branch(program, code, value, NEXT, NEXT);
}

static void label(struct program *program, int name)
{
    program->places[name] = program->size;
}

/* The low half, which is all that the kernel reads of an int. */
static void load_argument(struct program *program, uint32_t index)
{
    step(program, LOAD, ARGUMENTS + 8 * index);
}

static uint8_t distance(const struct program *program, int from, int name)
{
    return name == NEXT ? 0 : (uint8_t)(program->places[name] - from - 1);
}

static void choose_by_number(struct program *program, int offline, int guards_truncation)
{
    step(program, LOAD, ABI); /* another ABI has other numbers */
    branch(program, IF_EQUAL, NATIVE_ABI, NEXT, KILL);
    step(program, LOAD, NUMBER);
    branch(program, IF_AT_LEAST, IO_URING_SETUP, NEWER_CALLS, NEXT);
    if (offline) {
        branch(program, IF_EQUAL, SYS_socket, SOCKET, NEXT);
        branch(program, IF_EQUAL, SYS_socketpair, SOCKET, NEXT);
    }
    if (guards_truncation) {
        branch(program, IF_EQUAL, SYS_truncate, DENY, NEXT);
        branch(program, IF_EQUAL, SYS_openat, OPENAT, NEXT);
#ifdef SYS_open
        branch(program, IF_EQUAL, SYS_open, OPEN, NEXT);
#endif
    }
    branch(program, IF_EQUAL, SYS_ioctl, IOCTL, NEXT);
    branch(program, IF_EQUAL, SYS_keyctl, KEYCTL, NEXT);
    branch(program, IF_EQUAL, SYS_prlimit64, PRLIMIT, ALLOW);

    /* No filter sees what io_uring, openat2 or clone3 is asked, and clone3 can choose a cgroup.
     * Landlock is not asked when an overlay is set up, which clears its work folder.
     * The callers of all these know how to do without. */
    label(program, NEWER_CALLS);
    branch(program, IF_AT_LEAST, X32_CALLS, MISSING, NEXT);
    if (guards_truncation)
        branch(program, IF_EQUAL, OPENAT2, MISSING, NEXT);
    branch(program, IF_EQUAL, CLONE3, MISSING, NEXT);
    branch(program, IF_AT_LEAST, FSPICK + 1, ALLOW, MISSING);
}

static void judge_arguments(struct program *program, int offline, int guards_truncation)
{
    if (offline) {
        label(program, SOCKET);
        load_argument(program, 0);
        branch(program, IF_EQUAL, AF_UNIX, ALLOW, DENY);
    }

    label(program, IOCTL); /* These type into a terminal, for the user's shell to run. */
    load_argument(program, 1);
    branch(program, IF_EQUAL, TIOCSTI, DENY, NEXT);
    branch(program, IF_EQUAL, TIOCLINUX, DENY, ALLOW);

    label(program, KEYCTL); /* This one replaces the parent's credentials. */
    load_argument(program, 0);
    branch(program, IF_EQUAL, SESSION_TO_PARENT, DENY, ALLOW);

    label(program, PRLIMIT); /* Setting another's limits could blind the keeper, or kill it. */
    load_argument(program, 0);
    branch(program, IF_EQUAL, 0, ALLOW, NEXT);
    load_argument(program, 2);
    branch(program, IF_EQUAL, 0, NEXT, DENY);
    step(program, LOAD, ARGUMENTS + 8 * 2 + 4);
    branch(program, IF_EQUAL, 0, ALLOW, DENY);

    if (guards_truncation) { /* Landlock checks O_TRUNC only as part of an open for writing. */
#ifdef SYS_open
        label(program, OPEN);
        load_argument(program, 1);
        branch(program, IF_AT_LEAST, 0, OPEN_FLAGS, OPEN_FLAGS);
#endif
        label(program, OPENAT);
        load_argument(program, 2);
        label(program, OPEN_FLAGS);
        step(program, AND, O_TRUNC | 3);
        branch(program, IF_EQUAL, O_TRUNC | O_RDONLY, DENY, NEXT);
        branch(program, IF_EQUAL, O_TRUNC | 3, DENY, ALLOW); /* 3: neither reads nor writes */
    }
}

long ac_install_filter(const struct ac_sandbox *sandbox)
{
    enum { FILTER_MODE = 2, FAIL_WITH = 0x50000 };
    int offline = !(sandbox->flags & AC_SANDBOX_NETWORK);
    int guards_truncation = sandbox->landlock_abi < 3;
    struct program program;
    program.size = 0;
    choose_by_number(&program, offline, guards_truncation);
    judge_arguments(&program, offline, guards_truncation);
    label(&program, ALLOW);
    step(&program, RETURN, 0x7FFF0000);
    label(&program, DENY);
    step(&program, RETURN, FAIL_WITH | EACCES);
    label(&program, MISSING);
    step(&program, RETURN, FAIL_WITH | ENOSYS);
    label(&program, KILL);
    step(&program, RETURN, 0x80000000); /* the whole process, which could not even call exit */

    for (int at = 0; at < program.size; at++) {
        program.steps[at].if_true = distance(&program, at, program.steps[at].if_true);
        program.steps[at].if_false = distance(&program, at, program.steps[at].if_false);
    }
    struct {
        uint16_t size;
        void *steps;
    } filter = {(uint16_t)program.size, program.steps};
    return RAW(SYS_prctl, PR_SET_SECCOMP, FILTER_MODE, &filter);
}

/* A kernel that takes filters gets as far as reading this one, which is not there. */
int ac_can_filter(void)
{
    return RAW(SYS_prctl, PR_SET_SECCOMP, 2, 0) == -EFAULT;
}

#else

long ac_install_filter(const struct ac_sandbox *sandbox)
{
    (void)sandbox;
    return -ENOSYS;
}

int ac_can_filter(void)
{
    return 0;
}

#endif
