/* The memory that a child runs in until its exec, and the clone onto it. */
#include "native.h"

#include <sched.h>
#include <string.h>

_Static_assert(sizeof(struct ac_block) == offsetof(struct ac_block, plan) + sizeof(struct ac_plan),
               "the records follow both the plan's header and the block's");

static size_t below_header(void)
{
    return (size_t)sysconf(_SC_PAGESIZE) + AC_STACK_SIZE;
}

struct ac_block *ac_block_new(size_t capacity)
{
    size_t below = below_header(), size = below + sizeof(struct ac_block) + capacity;
    char *base = ac_map(size);
    if (!base)
        return NULL;
    if (mprotect(base, below - AC_STACK_SIZE, PROT_NONE) < 0) {
        munmap(base, size);
        return NULL;
    }
    struct ac_block *block = (struct ac_block *)(base + below);
    block->capacity = capacity;
    return block;
}

static int in_use(struct ac_block *block)
{
    return __atomic_load_n(&block->sharing, __ATOMIC_ACQUIRE);
}

/* The capacity that a block needs for a plan of this many bytes. */
size_t ac_block_room(size_t plan_size)
{
    return ac_room(plan_size);
}

/* Clears the header, and copies a plan in: its struct ac_plan and its records. */
int ac_block_load(struct ac_block *block, const char *plan, size_t size)
{
    size_t capacity = block->capacity;
    if (in_use(block))
        return -EBUSY;
    if (ac_room(size) > capacity)
        return -ENOSPC;
    memset(block, 0, sizeof *block);
    memcpy((char *)block + offsetof(struct ac_block, plan), plan, size);
    block->capacity = capacity;
    block->pidfd = block->exit_fd = block->plan.report_fd = -1;
    for (int i = 0; i < AC_PIPES; i++)
        block->our_ends[i] = block->childs_ends[i] = -1;
    block->tether[0] = block->tether[1] = -1;
    return 0;
}

int ac_block_free(struct ac_block *block)
{
    if (in_use(block))
        return -EBUSY;
    size_t below = below_header();
    return munmap((char *)block - below, below + sizeof *block + block->capacity) < 0 ? -errno : 0;
}

/* Runs `run(block)` in a new process, on the block's stack. `parent_word` gets
 * what CLONE_PIDFD or CLONE_PARENT_SETTID give. */
long ac_clone(struct ac_block *block, int (*run)(void *), int backend, long flags,
              int32_t *parent_word)
{
    uint64_t mask;
    long pid = ac_set_signal_mask(~(uint64_t)0, &mask);
    if (pid < 0)
        return pid;
#if AC_TRAMPOLINE
    if (backend == AC_CLONE3) {
        struct {
            uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls;
        } arguments = {
            .flags = (uint64_t)(flags & ~CSIGNAL),
            .pidfd = (uintptr_t)parent_word,
            .child_tid = (uintptr_t)&block->sharing,
            .exit_signal = (uint64_t)(flags & CSIGNAL),
            .stack = (uintptr_t)block - AC_STACK_SIZE,
            .stack_size = AC_STACK_SIZE,
        };
        pid = ac_trampoline(AC_SYS_CLONE3, (long)&arguments, sizeof arguments, 0, 0, run, block);
    } else {
        pid = ac_trampoline(SYS_clone, flags, (long)block, (long)parent_word,
                            (long)&block->sharing, run, block);
    }
#else
    (void)backend;
    pid = clone(run, block, (int)flags, block, parent_word);
    pid = pid < 0 ? -errno : pid;
#endif
    ac_set_signal_mask(mask, NULL);
    return pid;
}
