/* What the fork server's files share. api/server.h says what a call is. */
#include "native.h"

#include <sys/stat.h>

#pragma GCC visibility push(hidden)

/* Why the server holds a descriptor. Those from AC_TAKEN on are calls' channels. */
enum ac_role {
    AC_UNUSED,
    AC_OTHER, /* Python's, or the epoll set */
    AC_WAKEUP,
    AC_OWNER,
    AC_CLIENT,
    AC_TAKEN, /* not yet forked */
    AC_RUNNING,
    AC_LINGERING, /* reaped, but its family lives on */
    AC_KEEPING,   /* the child is a keeper, and answers on the channel itself */
    AC_ORPHANED   /* that keeper was killed, and some of its tree lives on */
};

struct ac_slot {
    enum ac_role role;
    int watched, client, pid, scope, is_kept;
    struct ac_family family; /* of a child with no keeper */
    int tethered, tether[2]; /* so that the child's group dies if the server is killed */
    struct ac_exit exit;
};

/* A process is one server at most. */
extern struct ac_server {
    struct ac_slot *slots; /* by descriptor */
    int slot_count, running, lingering;
    int pid, set, wakeup, control;
    uint64_t old_limit[2]; /* on descriptors, or zeros if it was not raised */
    struct stat streams[3];
    int received_count, received[AC_CALL_CAPACITY]; /* of the call that is taken */
} ac_server;

/* server.c */
void ac_server_leave(void);
int ac_changed_streams(void);

/* inheritance.c */
long ac_disable_inherited_descriptors(void);
long ac_unshare_memory(void);

/* guard.c */
void ac_mark_as_kept(void);
int ac_kill_orphans(void);

/* reaper.c */
void ac_post(int channel, struct ac_message message);
void ac_tell_failure(int channel, int pid, const struct ac_report *report);
void ac_refuse(int channel, int error);
int ac_is_a_calls_child(int pid);
void ac_obey(int channel);
void ac_kill_children_of(int client);
void ac_reap(void);

#pragma GCC visibility pop
