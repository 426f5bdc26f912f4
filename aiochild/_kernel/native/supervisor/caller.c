/* Reads the calling thread's memory and descriptors, through /proc. Default Docker refuses
 * pidfd_getfd, and lets root read another user's memory in no other way. */
#include "supervisor.h"

long sv_open_caller(struct sv_call *call)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", call->thread);
    call->memory = -1;
    call->status.process = 0;
    call->proc = (int)sv_result(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!sv_is_waiting(call))
        return -ESRCH;
    return call->proc == -ENOENT ? -EPERM : call->proc < 0 ? call->proc : 0; /* hidepid */
}

void sv_close_caller(struct sv_call *call)
{
    sv_close(&call->memory);
    sv_close(&call->proc);
}

/* NULL if the caller is gone. */
const struct sv_status *sv_status_of(struct sv_call *call)
{
    if (!call->status.process && sv_read_status(call->proc, "status", &call->status) < 0)
        return NULL;
    return &call->status;
}

/* Returns how many bytes it copied, which is fewer than `size` at the end of a mapping. */
static long read_some(struct sv_call *call, uint64_t address, void *copy, size_t size)
{
    if (call->memory < 0) {
        SV_INSPECTING;
        call->memory = openat(call->proc, "mem", O_RDONLY | O_CLOEXEC);
        if (call->memory < 0) /* EACCES: the process has made itself non-dumpable */
            return errno == EACCES ? -EPERM : -errno;
    }
#ifdef __aarch64__
    address &= ~((uint64_t)0xFF << 56); /* a pointer's top byte is a tag */
#endif
    ssize_t count = address > INT64_MAX ? -1 : pread(call->memory, copy, size, (off_t)address);
    /* Before Linux 5.19 a signal ends the wait, and the caller may have reused the memory. */
    if (!sv_is_waiting(call))
        return -ESRCH;
    return count > 0 ? count : -EFAULT;
}

long sv_read(struct sv_call *call, uint64_t address, void *copy, size_t size)
{
    long count = size ? read_some(call, address, copy, size) : 0;
    return count < 0 ? count : (size_t)count == size ? 0 : -EFAULT;
}

long sv_read_string(struct sv_call *call, uint64_t address, char *copy, size_t capacity)
{
    enum { PAGE = 4096 };
    for (size_t size = 0; size < capacity;) {
        /* Reading a page that the string does not reach could fault it in, or block. */
        size_t wanted = PAGE - (address + size) % PAGE;
        if (wanted > capacity - size)
            wanted = capacity - size;
        long count = read_some(call, address + size, copy + size, wanted);
        if (count < 0)
            return count;
        if (memchr(copy + size, 0, (size_t)count))
            return 0;
        size += (size_t)count;
    }
    return -ENAMETOOLONG;
}

/* Opens, with O_PATH, the file behind one of the caller's descriptors, or behind AT_FDCWD. */
long sv_pin_descriptor(struct sv_call *call, int fd)
{
    char name[32] = "cwd";
    if (fd != AT_FDCWD)
        snprintf(name, sizeof name, "fd/%d", fd);
    SV_INSPECTING;
    long pinned = sv_result(openat(call->proc, name, O_PATH | O_CLOEXEC));
    return pinned == -ENOENT ? -EBADF : pinned == -EACCES ? -EPERM : pinned;
}

/* The number after `key`, such as "\nPid:", in what /proc says of a descriptor. Gives -EBADF if
 * there is no such line, and -ESRCH for the -1 that stands for a reaped process. */
long sv_descriptor_field(int thread, int fd, const char *key)
{
    char name[32], text[1024];
    snprintf(name, sizeof name, "fdinfo/%d", fd);
    SV_INSPECTING;
    ac_read_proc(thread, name, text, sizeof text);
    const char *line = strstr(text, key);
    if (!line)
        return -EBADF;
    long number = strtol(line + strlen(key), NULL, 10);
    return number < 0 ? -ESRCH : number;
}

/* A copy of one of the caller's descriptors, or a negative number where the kernel refuses that. */
int sv_borrow(struct sv_call *call, int fd)
{
    const struct sv_status *status = sv_status_of(call);
    SV_OWNED process = status ? (int)RAW(AC_SYS_PIDFD_OPEN, status->process, 0) : -1;
    SV_INSPECTING;
    return process >= 0 && sv_is_waiting(call) ? (int)RAW(AC_SYS_PIDFD_GETFD, process, fd, 0) : -1;
}
