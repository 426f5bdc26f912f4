/* A family: a child and all that is stopped with it, where no keeper holds the whole tree.
 *
 * Under AC_CONTAIN_GROUP that is the child's process group. Under AC_CONTAIN_SESSION it is the
 * members of the child's session and all their descendants, and so everything but a daemon: a
 * process that has both left the session and lost its parent. The host, the keeper, the watchdog
 * and the fork server all use these functions. Only one thread at a time may. */

struct ac_relative {
    int32_t pid;
    int32_t born; /* with the pid, it names one process; -1 if /proc hides it */
    int32_t threads; /* 0 if unknown */
};

struct ac_relatives {
    struct ac_relative *items;
    size_t count, capacity;
};

struct ac_family {
    int32_t leader, contain;
    int32_t pidfd;     /* the leader's, or -1 */
    int32_t is_reaped; /* The owner sets this before a call, once anyone has reaped the leader. */
    /* A keeper sets these two. Its child may share the host's session, so members are looked for
     * only among the keeper's descendants. */
    int32_t keeper, session;
    /* The rest is family.c's own. */
    int32_t anchor, number_is_lost, is_killed;
    struct ac_relative witness;
    struct ac_relatives signalled;
};

/* Call it while the leader is unreaped. `anchor` is a descriptor that is this family's alone and
 * has no O_ASYNC, such as the pidfd; or -1. It must stay open until ac_family_close. */
void ac_family_open(struct ac_family *family, int leader, int contain, int pidfd, int anchor);
void ac_family_close(struct ac_family *family);

/* `whom` is one of keeper.h's requests for a signal. It fails only if there are such members and
 * none may be signalled. All the members stay in the family, even if they lose their parents. */
int ac_family_signal(struct ac_family *family, int signal, int whom);

/* Ask once the leader has exited. Zombies do not count. If nothing is left, this takes two system
 * calls. After a SIGKILL it kills whatever it finds. No event says when to ask again. */
int ac_family_is_empty(struct ac_family *family);

/* The live members. The list is good until the next call of any of these functions. */
const struct ac_relatives *ac_family_list(struct ac_family *family);
