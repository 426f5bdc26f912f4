/* System calls that touch neither libc nor errno, and the clone trampolines.
 *
 * RAW(number, ...) returns -errno on failure. Where AC_TRAMPOLINE is 0 it goes
 * through libc, so there a child never shares the parent's memory. */

#if defined(__x86_64__) && defined(__LP64__) && !defined(AC_PORTABLE)
#define AC_TRAMPOLINE 1

static inline long ac_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* The child wakes on an empty stack, so it cannot return: it calls `run` and exits. */
static inline long ac_trampoline(long number, long a, long b, long c, long child_tid,
                                 int (*run)(void *), void *argument)
{
    register long r10 __asm__("r10") = child_tid, r8 __asm__("r8") = 0;
    register long r12 __asm__("r12") = (long)run, r13 __asm__("r13") = (long)argument;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "xor %%ebp, %%ebp\n"
                     "mov %%r13, %%rdi\n"
                     "call *%%r12\n"
                     "mov %%eax, %%edi\n"
                     "mov %[exit], %%eax\n"
                     "syscall\n"
                     "hlt\n"
                     "1:"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r12),
                       "r"(r13), [exit] "i"(SYS_exit_group)
                     : "rcx", "r11", "cc", "memory");
    return number;
}

#elif defined(__aarch64__) && defined(__LP64__) && !defined(AC_PORTABLE)
#define AC_TRAMPOLINE 1

static inline long ac_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
}

/* As on x86-64, but clone takes child_tid fifth here. */
static inline long ac_trampoline(long number, long a, long b, long c, long child_tid,
                                 int (*run)(void *), void *argument)
{
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = 0, x4 __asm__("x4") = child_tid;
    register long x19 __asm__("x19") = (long)run, x20 __asm__("x20") = (long)argument;
    __asm__ volatile("svc 0\n"
                     "cbnz x0, 1f\n"
                     "mov x29, xzr\n"
                     "mov x0, x20\n"
                     "blr x19\n"
                     "mov x8, %[exit]\n"
                     "svc 0\n"
                     "brk 0\n"
                     "1:"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x19),
                       "r"(x20), [exit] "i"(SYS_exit_group)
                     : "cc", "memory");
    return x0;
}

#else
#define AC_TRAMPOLINE 0

static inline long ac_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    long result = syscall(number, a, b, c, d, e, f);
    return result == -1 ? -errno : result;
}

#endif

#define RAW(...) AC_RAW_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define AC_RAW_PADDED(number, a, b, c, d, e, f, ...) \
    ac_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline long ac_open(const char *path, int flags)
{
    return RAW(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY | O_LARGEFILE, 0666);
}

static inline void ac_sleep_us(long microseconds)
{
    long span[2] = {microseconds / 1000000, microseconds % 1000000 * 1000};
    RAW(SYS_nanosleep, span, 0);
}

/* Unlike pthread_sigmask, this also covers libc's own signals. */
static inline long ac_set_signal_mask(uint64_t mask, uint64_t *previous)
{
    return RAW(SYS_rt_sigprocmask, SIG_SETMASK, &mask, previous, sizeof mask);
}

static inline _Noreturn void ac_exit_now(int code)
{
    for (;;)
        RAW(SYS_exit_group, code);
}
