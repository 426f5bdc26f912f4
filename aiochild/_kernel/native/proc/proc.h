/* Reading /proc, and files like its own, with no libc. The keeper and the host both use this. */
#ifndef AIOCHILD_PROC_H
#define AIOCHILD_PROC_H

#include "native.h"

#pragma GCC visibility push(hidden)

enum { AC_PID_LIMIT = 1 << 22 };

struct ac_time {
    int64_t total_us, system_us;
};

struct ac_stat {
    int parent, threads;
    int alive;        /* some thread of it is */
    int unexeced;     /* it has not exec'd since its fork */
    int ignores_children; /* so the kernel reaps them, and credits nobody */
    int thread;       /* one that is alive, and so shows the process's memory */
    int64_t born;     /* with the pid, it names one process */
    int64_t faults, reaped_faults, address_space, resident_pages;
    struct ac_time own, reaped; /* in whole ticks */
};

int ac_proc_is_ours(void);
char *ac_proc_path(char *out, int pid, const char *name);
long ac_read_text(int directory, const char *path, char *text, size_t capacity);
long ac_read_proc(int pid, const char *name, char *text, size_t capacity);
void ac_each_line(int pid, const char *name, void (*visit)(const char *, void *), void *context);
int64_t ac_value_after(const char *text, const char *key);
int ac_read_stat(int pid, struct ac_stat *stat);
int ac_parent_of(int pid);
void ac_each_process(void (*visit)(int, void *), void *context);
void ac_each_thread(int pid, void (*visit)(int, void *), void *context);
long ac_each_child(int pid, int threads, void (*visit)(int, void *), void *context);
int ac_cpu_clock(int pid);
int64_t ac_cpu_clock_ns(int pid);

/* ---- folders.c: a sandbox's own folders ---- */

void ac_folders_make(struct ac_block *block);
void ac_folders_remove(void);
/* The bytes in the tree's own /dev/shm, or 0 if it has none. Update the members first. */
int64_t ac_shared_memory_size(void);

/* ---- supervisor/start.c, or plain.c in the build that has no supervisor ---- */

void ac_supervisor_prepare(struct ac_block *block);
void ac_supervisor_start(struct ac_block *block);
void ac_supervisor_forget_denials(void);

#pragma GCC visibility pop

#endif
