/* Passes the plan across an exec, to the keeper program. The rules of child.c apply.
 *
 * The plan travels as the environment, cut at its zero bytes. Unlike a command line, that is
 * private; unlike a file or a socket, it is never short of room for a command that can run. */
#include "native.h"

_Noreturn void ac_hand_over(struct ac_block *block)
{
    const char *data = (const char *)(block + 1), *end = data + block->plan.data_size;
    const char **pieces = ac_scratch(block), **next = pieces;
    for (const char *at = (const char *)&block->plan; at < end; at = ac_next_string(at))
        *next++ = at;
    *next = 0;
    const char *argv[] = {"aiochild-keeper", 0};
    long result = RAW(SYS_execve, data + block->plan.keeper_at, argv, pieces);
    ac_fail(block, AC_STEP_HAND_OVER, result, 0);
}

/* In the keeper program: the plan that was handed over, or NULL. */
struct ac_block *ac_take_over(char **pieces)
{
    size_t size = 0, count = 0;
    for (; pieces[count]; count++)
        size += (size_t)(ac_next_string(pieces[count]) - pieces[count]);
    if (size <= sizeof(struct ac_plan))
        return 0;
    struct ac_block *block = ac_map(sizeof *block + ac_room(size, count));
    if (!block)
        return 0;
    char *out = (char *)&block->plan;
    for (; *pieces; pieces++)
        for (const char *at = *pieces; (*out++ = *at++);) {
        }
    return block;
}
