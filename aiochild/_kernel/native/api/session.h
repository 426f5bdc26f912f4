/* A shell session's starter: the keeper program, run with the argument "starter" as the child of
 * the session's own keeper. So it is within the session's sandbox and limits, as is all it starts.
 *
 * A request is one byte on its socket, with descriptors attached: a file that holds a plan, and
 * then the sources of that plan's moves in order. The first move is the channel's. For each request
 * the starter forks a keeper, which answers on that channel as keeper.h says.
 *
 * A request with fewer than two descriptors is only closed, which shows that the starter lives. */

/* The starter's descriptors. The second is the program itself, which the sandbox may not show. */
enum { AC_STARTER_SOCKET = 3, AC_STARTER_PROGRAM = 4 };

/* A line's side channels: the script that saves its state, and the pipe to save it to. The line's
 * keeper holds them under these numbers, and bash opens them through /proc. So no command inherits
 * them, and no redirection can close them. A line that has a Landlock ruleset of its own may not
 * open them there, so it inherits them under the same numbers instead. */
enum { AC_FD_SAVER = -0x600, AC_FD_STATE = -0x601 };
enum { AC_SAVER_NUMBER = 32, AC_STATE_NUMBER = 33 };

enum {
    /* Judge the tree now, and answer with AC_USAGE and then AC_REVIEWED. The value is the
     * largest resident size, in KiB, that a keeper further down has reaped. */
    AC_REQUEST_REVIEW = 0x600,
    /* For the session's keeper: report again the denials that were reported before. */
    AC_REQUEST_NEW_LINE
};

enum { AC_REVIEWED = 0x600 }; /* a struct ac_message */

/* A new memfd that can be sealed and executed. Some builds of Python lack os.memfd_create. */
int ac_memory_file(const char *name);
