/* The plan: all that a child does between its clone and its exec.
 *
 * A plan is a header and then records. It holds no pointers, so its bytes can be sent to
 * another process, such as the keeper or the fork server, and carried out there. */

enum {
    AC_CLOSE_OTHERS = 0x1,    /* close what is above 2 and not a target */
    AC_TETHER = 0x2,          /* die with the parent, by its signal and by a tether */
    AC_NEW_GROUP = 0x4,       /* a new session too, if there is a controlling terminal */
    AC_NEW_SESSION = 0x8,
    AC_TERMINAL = 0x10,       /* descriptor 0 becomes the controlling terminal */
    AC_CONFIRM = 0x20,        /* the caller wants an event at the exec */
    AC_KEPT = 0x40,           /* exec the keeper, which carries the plan out in a child */
    AC_IDS_AFTER_EXEC = 0x80, /* exec the keeper program to change ids; ac_launch sets it */
    AC_WATCHDOG = 0x100       /* with AC_KEPT: the keeper program becomes the host's watchdog */
};

/* What is stopped with the child: see family.h. Only a keeper can hold a tree. */
enum { AC_CONTAIN_PROCESS, AC_CONTAIN_GROUP, AC_CONTAIN_SESSION, AC_CONTAIN_TREE };

struct ac_plan {
    uint64_t size;        /* of the records, which follow this header */
    uint64_t lane_cookie; /* SO_COOKIE of lane_fd; 0 where no lane is used */
    uint32_t flags, contain;
    /* Whoever launches the plan fills these in. */
    int32_t parent;
    int32_t report_fd; /* a close-on-exec pipe, or -1 */
    int32_t lane_fd, lane_floor;
};

/* A record is this header, a body of `size` bytes, and then one to eight zero bytes, up to a
 * multiple of 8. So every body is aligned for a struct, and one that ends in text is a C string.
 * The child may write to a body. Records of one tag keep their order. */
struct ac_record {
    uint32_t tag, size;
};

enum {
    AC_RECORD_MOVES = 1,   /* an array of struct ac_move */
    AC_RECORD_PATH,        /* one for each move whose source is AC_FROM_PATH */
    AC_RECORD_PROGRAM,
    AC_RECORD_SEARCH,      /* the value of PATH, if the program is to be looked for */
    AC_RECORD_ARGUMENTS,   /* strings, each with its zero byte */
    AC_RECORD_ENVIRONMENT, /* likewise */
    AC_RECORD_DIRECTORY,
    AC_RECORD_UMASK,       /* an int32_t */
    AC_RECORD_NICE,        /* an int32_t to add */
    AC_RECORD_JOIN_GROUP,  /* an int32_t for setpgid */
    AC_RECORD_RLIMIT,      /* one struct ac_rlimit each */
    AC_RECORD_SIGNALS,     /* a struct ac_signals; without it, all are reset and none blocked */
    AC_RECORD_IDENTITY,    /* a struct ac_identity, and then the groups as uint32_t */
    AC_RECORD_KEEPER       /* the keeper program's path */
};

enum {
    AC_FROM_PATH = -1,   /* as a source: open the next path, with `detail` as the flags */
    AC_FROM_STDOUT = -2, /* as a source: whatever descriptor 1 becomes */
    AC_FROM_PIPE = -3,   /* as a source: a new pipe, of `detail` bytes if that is not 0 */
    AC_HOLD = -1,        /* as a target: the path before this move names this source */
    /* A lower target is the role of a handed descriptor: one that is for the keeper or for the
     * child's set-up, and that the program never sees. ac_handed finds it by its role. */
    AC_CHANNEL = -2 /* the keeper's socket */
};

struct ac_move {
    int32_t source, target, detail;
};

struct ac_rlimit {
    uint64_t resource, soft, hard;
};

struct ac_signals {
    uint64_t mask;         /* bit n-1 blocks signal n in the program */
    uint64_t keep_ignored; /* signals that stay ignored if they are now */
};

struct ac_identity {
    int64_t uid, gid; /* -1 leaves it as it is */
    int64_t sets_groups;
};

/* The step at which a child failed to start. */
enum {
    AC_STEP_NONE,
    AC_STEP_LANE,
    AC_STEP_DESCRIPTOR, /* index: the move */
    AC_STEP_OPEN,       /* index: the move */
    AC_STEP_GROUP,
    AC_STEP_TERMINAL,
    AC_STEP_CHDIR,
    AC_STEP_NICE,
    AC_STEP_RLIMIT, /* index: the resource */
    AC_STEP_GROUPS,
    AC_STEP_GID,
    AC_STEP_UID,
    AC_STEP_SIGNALS,
    AC_STEP_EXEC,
    AC_STEP_INTERPRETER, /* detail: its path, or empty for a binary's loader */
    AC_STEP_HAND_OVER,
    AC_STEP_SUBREAPER,
    AC_STEP_PROC,
    AC_STEP_KEEPER,
    AC_STEP_FORK
};

struct ac_report {
    int32_t step, error, index;
    char detail[256];
};
