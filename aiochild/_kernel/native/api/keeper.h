/* How the host talks to a parent that reaps for it: the keeper, or the fork server.
 *
 * They share a SOCK_SEQPACKET socket, the channel. Each packet begins with its kind, as an
 * int32_t, and may carry one descriptor. */

enum { AC_PACKET_CAPACITY = 8192 };

/* The parent sends STARTED (with the child's pidfd, if it has one) or FAILED, then EXITED, then
 * EMPTY. A keeper that watches the tree also sends USAGE, as that grows. Each of these is a
 * struct ac_message. A message of another kind has a struct of its own. */
enum { AC_STARTED = 1, AC_FAILED, AC_EXITED, AC_EMPTY, AC_USAGE };

struct ac_message {
    int32_t kind, pid;
    int32_t keeper, session; /* the keeper's own pid, and the session that the child began in */
    int32_t over; /* the limit for which the tree was killed, or 0 */
    struct ac_exit exit;
    struct ac_report report;
};

enum {
    AC_REQUEST_SIGNAL = 1,     /* value: a signal for all that is contained */
    AC_REQUEST_SIGNAL_LEADER,  /* for the child alone */
    AC_REQUEST_SIGNAL_THE_REST /* for all but the child */
};

struct ac_request {
    int32_t kind, value;
};

int ac_message_receive(int channel, char *packet, int *fd);
int ac_request(int channel, int kind, int value);
