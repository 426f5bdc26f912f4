/* The sandbox, which the child enters before its exec. */

enum {
    AC_RECORD_SANDBOX = 0x200, /* a struct ac_sandbox */
    AC_RECORD_RULE             /* one of the bytes below, and a path */
};

enum { AC_SANDBOX_READ_ALL = 0x1, AC_SANDBOX_NETWORK = 0x2 };

struct ac_sandbox {
    uint32_t flags, landlock_abi;
    int32_t ruleset_fd; /* the child's own, from building the sandbox to entering it */
};

enum {
    AC_RULE_WRITE = 1,
    AC_RULE_READ,
    AC_RULE_SYSTEM, /* from here on, a path that is missing is passed over */
    AC_RULE_DEVICE,
    AC_RULE_SHARED_MEMORY
};

enum {
    AC_STEP_LANDLOCK = 0x200,
    AC_STEP_RULE, /* index: the rule */
    AC_STEP_PRIVILEGES,
    AC_STEP_FILTER,
    AC_STEP_THREADS
};

int ac_landlock_abi(void);
int ac_can_filter(void);
