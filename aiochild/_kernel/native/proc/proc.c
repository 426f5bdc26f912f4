/* What /proc says of a process. */
#include "proc.h"

enum { TICK_US = 10000 }; /* USER_HZ is 100 on every CPU that we build for */

struct visitor {
    int pid;
    void (*visit)(int, void *);
    void *context;
};

/* A /proc mounted for another PID namespace would give us strangers' numbers. */
int ac_proc_is_ours(void)
{
    char text[16];
    long size = RAW(SYS_readlinkat, AT_FDCWD, "/proc/self", text, sizeof text - 1);
    if (size <= 0)
        return 0;
    text[size] = 0;
    return ac_parse_number(text) == RAW(SYS_getpid);
}

/* Returns the end, where the NUL is. */
static char *append(char *out, const char *text)
{
    while ((*out = *text++))
        out++;
    return out;
}

/* Returns the end, where the NUL is. */
char *ac_proc_path(char *out, int pid, const char *name)
{
    return append(append(ac_format_number(append(out, "/proc/"), pid), "/"), name);
}

long ac_read_text(int directory, const char *path, char *text, size_t capacity)
{
    long fd = RAW(SYS_openat, directory, path, O_RDONLY | O_CLOEXEC), size = fd;
    if (fd >= 0) {
        size = RAW(SYS_read, fd, text, capacity - 1);
        RAW(SYS_close, fd);
    }
    text[size < 0 ? 0 : size] = 0;
    return size;
}

long ac_read_proc(int pid, const char *name, char *text, size_t capacity)
{
    char path[64];
    ac_proc_path(path, pid, name);
    return ac_read_text(AT_FDCWD, path, text, capacity);
}

/* For a file of any length. A line comes without its end, and is cut short if it is very long. */
void ac_each_line(int pid, const char *name, void (*visit)(const char *, void *), void *context)
{
    char chunk[4096], line[4096];
    ac_proc_path(line, pid, name);
    long fd = ac_open(line, O_RDONLY), size;
    if (fd < 0)
        return;
    for (size_t length = 0; (size = RAW(SYS_read, fd, chunk, sizeof chunk)) > 0;) {
        for (long at = 0; at < size; at++) {
            if (chunk[at] == '\n') {
                line[length] = 0;
                length = 0;
                visit(line, context);
            } else if (length < sizeof line - 1) {
                line[length++] = chunk[at];
            }
        }
    }
    RAW(SYS_close, fd);
}

static int64_t number_at(const char *text)
{
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; text++)
        value = value * 10 + (uint64_t)(*text - '0');
    return (int64_t)value;
}

/* The number on the line that starts with `key`, or -1. */
int64_t ac_value_after(const char *text, const char *key)
{
    while (*text) {
        const char *rest = key;
        while (*rest && *text == *rest)
            text++, rest++;
        if (!*rest) {
            while (*text == ' ' || *text == '\t')
                text++;
            return number_at(text);
        }
        while (*text && *text++ != '\n') {
        }
    }
    return -1;
}

/* By their numbers in proc(5). */
enum {
    STATE = 3,
    PARENT,
    FLAGS = 9,
    MINOR_FAULTS,
    REAPED_MINOR_FAULTS,
    MAJOR_FAULTS,
    REAPED_MAJOR_FAULTS,
    USER,
    SYSTEM,
    REAPED_USER,
    REAPED_SYSTEM,
    THREADS = 20,
    BORN = 22,
    ADDRESS_SPACE,
    RESIDENT,
    IGNORED_SIGNALS = 33,
    FIELDS
};

static int read_fields(int pid, const char *name, int64_t *fields)
{
    char text[1024];
    long at = ac_read_proc(pid, name, text, sizeof text);
    /* "pid (name) S ppid ...", where the name may itself hold brackets. */
    while (at > 0 && text[at] != ')')
        at--;
    int field = STATE;
    for (; at > 0 && text[at] && field < FIELDS; at++) {
        if (text[at] == ' ') {
            fields[field] = field == STATE ? text[at + 1] : number_at(text + at + 1);
            field++;
        }
    }
    return field == FIELDS;
}

int ac_parent_of(int pid)
{
    int64_t fields[FIELDS];
    return read_fields(pid, "stat", fields) ? (int)fields[PARENT] : -1;
}

void ac_each_thread(int pid, void (*visit)(int, void *), void *context)
{
    char path[64];
    ac_proc_path(path, pid, "task");
    long fd = ac_open(path, O_RDONLY | O_DIRECTORY);
    if (fd >= 0) {
        ac_each_number((int)fd, visit, context);
        RAW(SYS_close, fd);
    }
}

static void borrow_memory_figures(int thread, void *context)
{
    struct ac_stat *stat = context;
    int64_t fields[FIELDS];
    if (!stat->address_space && read_fields(thread, "stat", fields)) {
        stat->thread = thread;
        stat->address_space = fields[ADDRESS_SPACE];
        stat->resident_pages = fields[RESIDENT];
    }
}

/* Returns 0, with `stat` untouched, if the process is gone or hidden. */
int ac_read_stat(int pid, struct ac_stat *stat)
{
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    int64_t fields[FIELDS];
    if (!read_fields(pid, "stat", fields))
        return 0;
    stat->parent = (int)fields[PARENT];
    stat->threads = (int)fields[THREADS];
    stat->alive = (fields[STATE] != 'Z' && fields[STATE] != 'X') || stat->threads > 1;
    stat->unexeced = (fields[FLAGS] & FORKED_WITHOUT_EXEC) != 0;
    stat->ignores_children = fields[IGNORED_SIGNALS] >> (SIGCHLD - 1) & 1;
    stat->thread = pid;
    stat->born = fields[BORN];
    stat->faults = fields[MINOR_FAULTS] + fields[MAJOR_FAULTS];
    stat->reaped_faults = fields[REAPED_MINOR_FAULTS] + fields[REAPED_MAJOR_FAULTS];
    stat->address_space = fields[ADDRESS_SPACE];
    stat->resident_pages = fields[RESIDENT];
    stat->own.total_us = (fields[USER] + fields[SYSTEM]) * TICK_US;
    stat->own.system_us = fields[SYSTEM] * TICK_US;
    stat->reaped.total_us = (fields[REAPED_USER] + fields[REAPED_SYSTEM]) * TICK_US;
    stat->reaped.system_us = fields[REAPED_SYSTEM] * TICK_US;
    /* Once its first thread has ended, a process shows as a zombie with no memory. */
    if (!stat->address_space && stat->threads > 1)
        ac_each_thread(pid, borrow_memory_figures, stat);
    return 1;
}

void ac_each_process(void (*visit)(int, void *), void *context)
{
    long proc = ac_open("/proc", O_RDONLY | O_DIRECTORY);
    if (proc >= 0) {
        ac_each_number((int)proc, visit, context);
        RAW(SYS_close, proc);
    }
}

static long list_children(int thread, const struct visitor *visitor)
{
    char text[4096];
    append(ac_format_number(ac_proc_path(text, visitor->pid, "task/"), thread), "/children");
    long fd = ac_open(text, O_RDONLY), size;
    if (fd < 0)
        return fd;
    for (int child = 0; (size = RAW(SYS_read, fd, text, sizeof text)) > 0;) {
        for (long at = 0; at < size; at++) {
            if (text[at] != ' ') {
                child = child * 10 + (text[at] - '0');
                continue;
            }
            if (child > 0 && child < AC_PID_LIMIT)
                visitor->visit(child, visitor->context);
            child = 0;
        }
    }
    RAW(SYS_close, fd);
    return size;
}

static void visit_thread(int thread, void *visitor)
{
    list_children(thread, visitor);
}

/* These lists show even what hidepid hides, but many kernels lack them, and one may skip a
 * child while another exits. `threads` is 1 only if it is known to be; then a missing list
 * is an error. */
long ac_each_child(int pid, int threads, void (*visit)(int, void *), void *context)
{
    struct visitor visitor = {pid, visit, context};
    if (threads == 1)
        return list_children(pid, &visitor);
    ac_each_thread(pid, visit_thread, &visitor);
    return 0;
}

/* The id of the clock that has the CPU time of all a process's threads. */
int ac_cpu_clock(int pid)
{
    enum { SCHEDULED_TIME = 2 };
    return (int)(~(unsigned)pid << 3 | SCHEDULED_TIME);
}

/* That clock's reading, or -1. It needs no permission, and no /proc. */
int64_t ac_cpu_clock_ns(int pid)
{
    long time[2];
    if (RAW(SYS_clock_gettime, ac_cpu_clock(pid), time) < 0)
        return -1;
    return (int64_t)time[0] * 1000000000 + time[1];
}
