/* The sandbox, which the child enters before its exec. */

enum {
    AC_RECORD_SANDBOX = 0x200, /* a struct ac_sandbox */
    AC_RECORD_RULE,            /* a struct ac_rule */
    AC_RECORD_FILTER,          /* a seccomp program: an array of struct sock_filter */
    AC_RECORD_NAMESPACES,      /* one byte: whether the child gets a network of its own too */
    AC_RECORD_MOUNT,           /* a struct ac_mount */
    AC_RECORD_FOLDER           /* a struct ac_folder */
};

/* The two ends of a socket pair, over which a child in namespaces hands its /dev/shm to the keeper,
 * to be counted as memory. */
enum { AC_FD_SHARED_MEMORY_SENDER = -0x200, AC_FD_SHARED_MEMORY_RECEIVER = -0x201 };

struct ac_sandbox {
    uint64_t file_rights, port_rights, scopes; /* Landlock's struct landlock_ruleset_attr */
    uint32_t capabilities;                     /* the child keeps these, if it has them */
    int32_t ruleset_fd; /* the child's own, from building the sandbox to entering it */
};

/* A path follows, beneath which the rights are granted. If names follow that, the rights are
 * granted on each entry of the folder that has none of those names. An empty string ends them. */
struct ac_rule {
    uint64_t rights;
};

enum {
    AC_MOUNT_SEAL_ALL, /* makes every mount read-only */
    AC_MOUNT_SEAL,     /* makes the mount at the target read-only */
    AC_MOUNT_BIND,     /* shows the host's source at the target; `number` has MOUNT_ATTR_ bits */
    AC_MOUNT_TMPFS,    /* mounts a new one; the source has its options */
    AC_MOUNT_DEVPTS,   /* likewise */
    AC_MOUNT_FOLDER,   /* makes an empty one, to mount on */
    AC_MOUNT_FILE,     /* likewise */
    AC_MOUNT_REOPEN,   /* opens the target, to replace descriptor `number` of the same file */
    AC_MOUNT_ENTER     /* changes directory */
};

/* One step in making the child's view of the files. Two strings follow: target and source. */
struct ac_mount {
    int32_t kind, number;
    int32_t copy_fd; /* the child's own: a copy of the source's mounts */
};

/* A path follows. The keeper makes the folder before the child starts, and removes it at the end. */
struct ac_folder {
    int32_t is_shared_memory; /* it counts as memory, and the child can start without it */
    int32_t is_made;          /* the keeper's own */
};

enum {
    AC_STEP_LANDLOCK = 0x200,
    AC_STEP_RULE, /* index: the record, among those of its tag */
    AC_STEP_PRIVILEGES,
    AC_STEP_FILTER,
    AC_STEP_THREADS,
    AC_STEP_NAMESPACES,
    AC_STEP_MOUNT, /* index: as for a rule */
    AC_STEP_FOLDER /* likewise */
};

/* A message from the keeper, which is only its kind: no descendant is left, but AC_EMPTY has to
 * wait until the files in the tree's folders are removed. */
enum { AC_CLEARING_UP = 0x200 };

/* ac_probe_namespaces gives 0, or an errno plus the stage that failed times AC_PROBE_STAGE. */
enum { AC_PROBE_UNSHARE, AC_PROBE_SET_UP, AC_PROBE_STAGE = 0x1000 };

int ac_landlock_abi(void);
int ac_can_filter(void);
int ac_probe_namespaces(const char *keeper);
void ac_remove_tree(const char *path);
