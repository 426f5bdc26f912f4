/* Passes the plan across an exec, to the keeper program. The rules of child.c apply.
 *
 * The plan travels as the environment. Unlike a command line, that is private; unlike a file or
 * a socket, it is never short of room for a command that can run. But an environment holds no
 * zero bytes, so the plan is cut into runs that have none, and each run is sent after a byte
 * that is its length plus one. A zero is implied after each run but one of the longest length.
 * This is known as consistent overhead byte stuffing. */
#include "native.h"

enum { LONGEST_RUN = 254, PIECE_SIZE = 32768 }; /* the kernel limits each string to 128 KiB */

static int is_zero_after(size_t run)
{
    return run < LONGEST_RUN;
}

_Noreturn void ac_hand_over(struct ac_block *block)
{
    const char *at = (const char *)&block->plan, *end = ac_scratch(block);
    const char **pieces = ac_scratch(block), **next = pieces;
    char *out = (char *)(pieces + 2 * block->plan.size / PIECE_SIZE + 2);
    while (at < end) {
        const char *piece = *next++ = out;
        while (at < end && out - piece < PIECE_SIZE) {
            char *length = out++;
            size_t run = 0;
            for (; run < LONGEST_RUN && *at; run++) /* the last record ends in a zero */
                *out++ = *at++;
            *length = (char)(run + 1);
            at += is_zero_after(run);
        }
        *out++ = 0;
    }
    *next = 0;
    const char *argv[] = {"aiochild-keeper", 0};
    long result = RAW(SYS_execve, ac_record(block, AC_RECORD_KEEPER), argv, pieces);
    ac_fail(block, AC_STEP_HAND_OVER, result, 0);
}

/* In the keeper program: the plan that was handed over, or NULL. */
struct ac_block *ac_take_over(char **pieces)
{
    size_t size = 0;
    for (char **piece = pieces; *piece; piece++)
        size += (size_t)(ac_next_string(*piece) - *piece);
    struct ac_block *block = ac_map(sizeof *block + ac_room(size));
    if (!block)
        return 0;
    char *out = (char *)&block->plan;
    for (; *pieces; pieces++) {
        for (const char *at = *pieces; *at;) {
            size_t run = (unsigned char)*at++ - 1u;
            for (size_t i = 0; i < run && *at; i++)
                *out++ = *at++;
            out += is_zero_after(run);
        }
    }
    return out == ac_scratch(block) ? block : 0;
}
