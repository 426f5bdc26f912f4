/* What every C file shares: the kernel's constants, raw system calls, and the
 * functions that are not for Python. */
#ifndef AIOCHILD_NATIVE_H
#define AIOCHILD_NATIVE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#if defined(__mips__) || defined(__alpha__) || defined(__sparc__) || defined(__hppa__)
#error "aiochild does not support this CPU: its signal and socket ABI differs"
#endif

/* Spelled out because musl has no <linux/...> headers and old glibc lacks them. */
#define AC_SYS_PIDFD_SEND_SIGNAL 424
#define AC_SYS_PIDFD_OPEN 434
#define AC_SYS_PIDFD_GETFD 438
#define AC_SYS_CLONE3 435
#define AC_SYS_CLOSE_RANGE 436
#define AC_CLONE_PIDFD 0x1000
#define AC_P_PIDFD 3
#define AC_CLOSE_RANGE_UNSHARE 2
#define AC_SIGNAL_PROCESS_GROUP 4
#define AC_SO_COOKIE 57
#define AC_FUTEX_WAIT 128 /* both with FUTEX_PRIVATE_FLAG */
#define AC_FUTEX_WAKE 129

/* The sandbox's filter knows the system calls of these CPUs. */
#if defined(__LP64__) && (defined(__x86_64__) || defined(__AARCH64EL__))
#define AC_CAN_FILTER 1
#else
#define AC_CAN_FILTER 0
#endif

#define AC_STACK_SIZE (64 * 1024)

/* Hidden symbols are called directly, so the child never meets lazy binding. */
#pragma GCC visibility push(hidden)

#include "api.h"
#include "raw.h"
#include "records.h"

/* child/: raw system calls only. */
int ac_child_main(void *block);
_Noreturn void ac_fail(struct ac_block *block, int step, long result, int index);
int ac_leads_session(const struct ac_plan *plan);
void ac_set_up(struct ac_block *block);
void ac_change_identity(struct ac_block *block, const struct ac_identity *ids);
_Noreturn void ac_finish(struct ac_block *block);
_Noreturn void ac_become_keeper(struct ac_block *block);
_Noreturn void ac_hand_over(struct ac_block *block);
struct ac_block *ac_take_over(char **pieces);
void ac_take_lane(struct ac_block *block);
void ac_let_go_of_others(struct ac_block *block);
void ac_place_descriptors(struct ac_block *block);
int ac_out_of_the_way(struct ac_block *block, int fd);
void ac_close_sources(struct ac_block *block, int handed_too);
void ac_close_others(int lowest, const struct ac_move *keep, size_t count, int also);
_Noreturn void ac_exec(struct ac_block *block);

/* rights.c: descriptors over a socket, without blocking. Raw calls only. */
long ac_send_rights(int socket, const void *data, size_t size, const int *fds, size_t count);
long ac_receive_rights(int socket, void *data, size_t size, int *fds, size_t *count);

/* host/block.c */
long ac_clone(struct ac_block *block, int (*run)(void *), int backend, long flags,
              int32_t *parent_word);

/* sandbox.c and mounts.c */
void ac_prepare_sandbox(struct ac_block *block);
void ac_enter_sandbox(struct ac_block *block);
int ac_enter_namespaces(struct ac_block *block);
int ac_try_namespaces(void);
void ac_lead_to_relay(struct ac_block *block);

/* supervised.c */
long ac_install_with_listener(const void *program);
void ac_submit_to_supervisor(struct ac_block *block, const void *program);

#pragma GCC visibility pop

static inline long ac_check(struct ac_block *block, int step, long result, int index)
{
    if (result < 0)
        ac_fail(block, step, result, index);
    return result;
}

/* The kernel's struct rusage; libc's differs where time_t is wider than long. */
struct ac_rusage {
    long user[2], system[2], max_rss_kib, unused[3];
    long minor_faults, major_faults, swaps, blocks_read, blocks_written, more[5];
};

static inline void ac_copy_usage(struct ac_exit *exit, const struct ac_rusage *usage)
{
    exit->user_us = (int64_t)usage->user[0] * 1000000 + usage->user[1];
    exit->system_us = (int64_t)usage->system[0] * 1000000 + usage->system[1];
    exit->max_rss_kib = usage->max_rss_kib;
    exit->disk_written = (int64_t)usage->blocks_written * 512;
}

static inline const char *ac_next_string(const char *string)
{
    while (*string++) {
    }
    return string;
}

/* The argument of ac_tether_tie for this plan's child. */
static inline int ac_tether_target(const struct ac_plan *plan, int pid)
{
    int leads_group = plan->flags & (AC_NEW_GROUP | AC_NEW_SESSION) ||
                      plan->contain == AC_CONTAIN_GROUP;
    return leads_group && plan->contain != AC_CONTAIN_PROCESS ? -pid : pid;
}

static inline void ac_close_all(int *fds, int count)
{
    for (int i = 0; i < count; fds[i++] = -1)
        if (fds[i] >= 0)
            RAW(SYS_close, fds[i]);
}

/* With `for_anyone`, a child of another user can open its end again, as /dev/stdout. That
 * lets nobody else in, since a pipe has no other name. */
static inline long ac_pipe(int *ends, int for_anyone)
{
    long result = RAW(SYS_pipe2, ends, O_CLOEXEC);
    if (result == 0 && for_anyone)
        RAW(SYS_fchmod, ends[0], 0666);
    return result;
}

/* Fresh zeroed pages, or NULL. */
static inline void *ac_map(size_t size)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
#if AC_TRAMPOLINE
    long address = RAW(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return address < 0 ? NULL : (void *)address;
#else
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return address == MAP_FAILED ? NULL : address;
#endif
}

/* The number that `text` starts with, or -1. */
static inline int ac_parse_number(const char *text)
{
    int value = -1;
    for (; *text >= '0' && *text <= '9'; text++)
        value = (value < 0 ? 0 : value * 10) + (*text - '0');
    return value;
}

/* Sets a file of /proc or of a cgroup. `fd` is what opening it gave, and an error is passed on. */
static inline long ac_write_and_close(long fd, const char *text)
{
    if (fd < 0)
        return fd;
    long result = RAW(SYS_write, fd, text, ac_next_string(text) - text - 1);
    RAW(SYS_close, fd);
    return result;
}

/* Appends a number that is not negative, and returns the end. */
static inline char *ac_format_number(char *out, uint32_t value)
{
    if (value >= 10)
        out = ac_format_number(out, value / 10);
    *out++ = (char)('0' + value % 10);
    return out;
}

/* Appends a string without its zero byte, and returns the end. */
static inline char *ac_append(char *out, const char *text)
{
    while (*text)
        *out++ = *text++;
    return out;
}

static inline int ac_is_same_string(const char *one, const char *other)
{
    for (; *one == *other; one++, other++)
        if (!*one)
            return 1;
    return 0;
}

enum { AC_FD_PATH_SIZE = 32 };

/* Writes the name that /proc has for our descriptor into `path`, and returns `path`. */
static inline const char *ac_fd_path(char *path, int fd)
{
    *ac_format_number(ac_append(path, "/proc/self/fd/"), (uint32_t)fd) = 0;
    return path;
}

/* Calls `visit(directory, name, context)` for each entry of an open directory but "." and "..".
 * It stops at a negative result, and returns that. */
static inline long ac_each_entry(int directory, long (*visit)(int, const char *, void *),
                                 void *context)
{
    enum { LENGTH_OFFSET = 16, NAME_OFFSET = 19 }; /* in struct linux_dirent64 */
    char entries[4096];
    long size;
    while ((size = RAW(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            const char *name = entries + at + NAME_OFFSET;
            uint16_t length;
            __builtin_memcpy(&length, entries + at + LENGTH_OFFSET, sizeof length);
            int is_dots = ac_is_same_string(name, ".") || ac_is_same_string(name, "..");
            long result = is_dots ? 0 : visit(directory, name, context);
            if (result < 0)
                return result;
            at += length;
        }
    }
    return size;
}

struct ac_number_visitor {
    void (*visit)(int, void *);
    void *context;
};

static inline long ac_visit_if_number(int directory, const char *name, void *context)
{
    const struct ac_number_visitor *visitor = context;
    int number = ac_parse_number(name);
    (void)directory;
    if (number >= 0)
        visitor->visit(number, visitor->context);
    return 0;
}

/* Calls `visit` for each entry of an open directory whose name is a number. */
static inline long ac_each_number(int directory, void (*visit)(int, void *), void *context)
{
    struct ac_number_visitor visitor = {visit, context};
    return ac_each_entry(directory, ac_visit_if_number, &visitor);
}

#endif
