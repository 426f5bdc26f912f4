/* Passes the plan across an exec, to the keeper program. The rules of child.c apply.
 *
 * The plan travels as the environment, cut at its zero bytes. Unlike a command line, that is
 * private; unlike a file or a socket, it is never short of room for a command that can run.
 * The kernel takes a while over each piece, and the plan begins with many zeros. So its first
 * bytes are one piece, with a letter for each half of a byte. */
#include "native.h"

enum { SPELLED_OUT = 256 };
_Static_assert(SPELLED_OUT >= sizeof(struct ac_plan), "ac_room has no pointers for the header");

_Noreturn void ac_hand_over(struct ac_block *block)
{
    const char *data = (const char *)(block + 1), *end = data + block->plan.data_size;
    const char **pieces = ac_scratch(block), **next = pieces;
    const char *at = (const char *)&block->plan;
    char letters[2 * SPELLED_OUT + 1], *out = letters;
    for (int i = 0; i < SPELLED_OUT && at < end; i++, at++) {
        *out++ = (char)('a' + (*at >> 4 & 15));
        *out++ = (char)('a' + (*at & 15));
    }
    *out = 0;
    for (*next++ = letters; at < end; at = ac_next_string(at))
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
    if (!count || size <= 2 * sizeof(struct ac_plan))
        return 0;
    struct ac_block *block = ac_map(sizeof *block + ac_room(size, count + SPELLED_OUT));
    if (!block)
        return 0;
    char *out = (char *)&block->plan;
    for (const char *at = *pieces++; at[0] && at[1]; at += 2)
        *out++ = (char)(((at[0] - 'a') & 15) << 4 | ((at[1] - 'a') & 15));
    for (; *pieces; pieces++)
        for (const char *at = *pieces; (*out++ = *at++);) {
        }
    return block;
}
