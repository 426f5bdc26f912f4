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
#define AC_SYS_CLONE3 435
#define AC_SYS_CLOSE_RANGE 436
#define AC_CLONE_PIDFD 0x1000
#define AC_P_PIDFD 3
#define AC_CLOSE_RANGE_UNSHARE 2
#define AC_SIGNAL_PROCESS_GROUP 4
#define AC_SO_COOKIE 57
#define AC_FUTEX_WAIT 128 /* both with FUTEX_PRIVATE_FLAG */
#define AC_FUTEX_WAKE 129

#define AC_STACK_SIZE (64 * 1024)

/* Hidden symbols are called directly, so the child never meets lazy binding. */
#pragma GCC visibility push(hidden)

#include "api.h"
#include "raw.h"

/* child.c, descriptors.c and exec.c: raw system calls only. */
int ac_child_main(void *block);
_Noreturn void ac_fail(struct ac_block *block, int step, long result, int index);
void ac_apply_settings(struct ac_block *block, const char *directory);
void ac_take_lane(struct ac_block *block);
const char *ac_place_descriptors(struct ac_block *block, const char *paths);
int ac_out_of_the_way(struct ac_block *block, int fd);
void ac_close_sources(struct ac_block *block);
void ac_close_others(int lowest, const struct ac_move *keep, size_t count, int also);
_Noreturn void ac_exec(struct ac_block *block, const char *program, const char *search,
                       const char *arguments);

/* rights.c: descriptors over a socket, without blocking. Raw calls only. */
long ac_send_rights(int socket, const void *data, size_t size, const int *fds, size_t count);
long ac_receive_rights(int socket, void *data, size_t size, int *fds, size_t *count);

/* tree.c: the keeper's view of /proc. */
int ac_proc_is_ours(void);
void ac_signal_descendants(int signal);

#pragma GCC visibility pop

static inline struct ac_limit *ac_limits(struct ac_block *block)
{
    return (struct ac_limit *)(block + 1);
}

static inline struct ac_move *ac_moves(struct ac_block *block)
{
    return (struct ac_move *)(ac_limits(block) + block->plan.limit_count);
}

static inline uint32_t *ac_groups(struct ac_block *block)
{
    return (uint32_t *)(ac_moves(block) + block->plan.move_count);
}

/* Bytes needed after the header: the data, alignment, and argv and envp. */
static inline size_t ac_room(size_t data_size, size_t strings)
{
    return data_size + (strings + 3) * sizeof(char *);
}

static inline long ac_check(struct ac_block *block, int step, long result, int index)
{
    if (result < 0)
        ac_fail(block, step, result, index);
    return result;
}

/* The kernel's struct rusage; libc's differs where time_t is wider than long. */
struct ac_rusage {
    long user[2], system[2], max_rss_kib, unused[13];
};

static inline void ac_copy_usage(struct ac_exit *exit, const struct ac_rusage *usage)
{
    exit->user_us = (int64_t)usage->user[0] * 1000000 + usage->user[1];
    exit->system_us = (int64_t)usage->system[0] * 1000000 + usage->system[1];
    exit->max_rss_kib = usage->max_rss_kib;
}

static inline const char *ac_next_string(const char *string)
{
    while (*string++) {
    }
    return string;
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

/* Appends a number that is not negative, and returns the end. */
static inline char *ac_format_number(char *out, int value)
{
    if (value >= 10)
        out = ac_format_number(out, value / 10);
    *out++ = (char)('0' + value % 10);
    return out;
}

/* Calls `visit` for each entry of an open directory whose name is a number. */
static inline long ac_each_number(int directory, void (*visit)(int, void *), void *context)
{
    enum { LENGTH_OFFSET = 16, NAME_OFFSET = 19 }; /* in struct linux_dirent64 */
    unsigned char entries[4096];
    long size;
    while ((size = RAW(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            uint16_t length;
            __builtin_memcpy(&length, entries + at + LENGTH_OFFSET, sizeof length);
            int number = ac_parse_number((const char *)entries + at + NAME_OFFSET);
            if (number >= 0)
                visit(number, context);
            at += length;
        }
    }
    return size;
}

#endif
