/* Reading a plan's records: see api/plan.h. These take the block, whose plan they follow. */

/* The body of the first record with this tag that comes after the body `after`, or NULL. */
static inline void *ac_next_record(struct ac_block *block, uint32_t tag, const void *after)
{
    char *at = (char *)(block + 1), *end = at + block->plan.size;
    if (after)
        at = (char *)after + (((const struct ac_record *)after)[-1].size | 7) + 1;
    while (at < end) {
        struct ac_record *record = (struct ac_record *)at;
        if (record->tag == tag)
            return record + 1;
        at = (char *)(record + 1) + (record->size | 7) + 1;
    }
    return NULL;
}

/* The body of the first record with this tag, or NULL. */
static inline void *ac_record(struct ac_block *block, uint32_t tag)
{
    return ac_next_record(block, tag, NULL);
}

/* A loop over the bodies with this tag: `AC_EACH(struct ac_rlimit, limit, block, TAG) {...}` */
#define AC_EACH(type, name, block, tag) \
    for (type *name = ac_record(block, tag); name; name = ac_next_record(block, tag, name))

/* In bytes. It is 0 for NULL. */
static inline size_t ac_body_size(const void *body)
{
    return body ? ((const struct ac_record *)body)[-1].size : 0;
}

static inline struct ac_move *ac_moves(struct ac_block *block)
{
    return ac_record(block, AC_RECORD_MOVES);
}

static inline int ac_move_count(struct ac_block *block)
{
    return (int)(ac_body_size(ac_moves(block)) / sizeof(struct ac_move));
}

/* The number that the descriptor with this role has in this process, or -1. */
static inline int ac_handed(struct ac_block *block, int role)
{
    const struct ac_move *moves = ac_moves(block);
    for (int i = 0; i < ac_move_count(block); i++)
        if (moves[i].target == role && moves[i].source >= 0)
            return moves[i].source;
    return -1;
}

/* Free room after the records. ac_exec lists the strings there, and ac_hand_over encodes the
 * plan there. */
static inline void *ac_scratch(struct ac_block *block)
{
    return (char *)(block + 1) + block->plan.size;
}

/* The bytes that a block needs after its header, for records of this size and their scratch
 * room. At worst each byte is an empty argument, and takes a pointer. Untouched pages are free. */
static inline size_t ac_room(size_t size)
{
    return size + (size + 2) * sizeof(char *) + 2 * sizeof(struct ac_plan);
}
