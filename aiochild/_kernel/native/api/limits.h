/* Limits on the whole tree, which the keeper enforces. */

enum {
    AC_RECORD_LIMITS = 0x100, /* a struct ac_limits */
    AC_RECORD_CGROUP          /* the path of a cgroup to make */
};

struct ac_limits {
    uint64_t max_memory, max_processes, max_cpu_us, max_disk; /* 0 for no limit */
    /* How many generations, from the keeper's child down, are programs of our own. Those do not
     * count as processes, and their running does not keep the keeper from its rest. */
    uint32_t helper_levels;
    uint32_t page_size;
    uint32_t has_clone3;
};

enum { AC_STEP_CGROUP = 0x100 /* index: one of the stages below */ };
enum { AC_CGROUP_CREATE, AC_CGROUP_MEMORY, AC_CGROUP_PIDS, AC_CGROUP_JOIN };

enum { AC_OVER_MEMORY = 1, AC_OVER_PROCESSES, AC_OVER_CPU_TIME, AC_OVER_DISK };
