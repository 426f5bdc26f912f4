/* The memory that a child runs in until its exec, and the clone onto it. */
#include "native.h"

#include <sched.h>
#include <string.h>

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

/* Clears the header and copies the plan's data in: all but the environment, and then that.
 * Returns 0; or the capacity that it would take; or -errno. */
ssize_t ac_block_load(struct ac_block *block, const char *data, size_t size, const char *variables,
                      size_t variables_size, uint32_t flags, uint32_t move_count,
                      uint32_t path_count, uint32_t argument_count, uint32_t variable_count)
{
    size_t capacity = block->capacity, strings = argument_count + variable_count;
    if (flags & (AC_KEPT | AC_SET_IDS)) { /* for ac_hand_over; the child rewrites the moves */
        strings = variable_count + 1 + move_count * sizeof(struct ac_move);
        for (size_t i = 0; i < size; i++)
            strings += !data[i];
    }
    if (in_use(block))
        return -EBUSY;
    if (ac_room(size + variables_size, strings) > capacity)
        return (ssize_t)ac_room(size + variables_size, strings);
    memset(block, 0, sizeof *block);
    memcpy(block + 1, data, size);
    memcpy((char *)(block + 1) + size, variables, variables_size);
    block->capacity = capacity;
    block->plan.data_size = size + variables_size;
    block->plan.flags = flags;
    block->plan.move_count = move_count;
    block->plan.path_count = path_count;
    block->plan.argument_count = argument_count;
    block->plan.variable_count = variable_count;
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
