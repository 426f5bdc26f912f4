/* The supervisor, which serves the calls that the sandbox's filter hands over. */

enum {
    AC_RECORD_SUPERVISOR = 0x300, /* a struct ac_supervisor */
    AC_RECORD_MARK,               /* a struct ac_mark */
    AC_RECORD_ROUTE               /* a struct ac_route */
};

/* The two ends of a socket pair, over which the child hands its filter's listener over. */
enum { AC_FD_TO_SUPERVISOR = -0x300, AC_FD_TO_SUPERVISED = -0x301 };

enum { AC_STEP_SUPERVISOR = 0x300 };

/* The supervisor's duties: what it must see to, since the kernel does not. */
enum {
    AC_SUPERVISE_METADATA = 0x1,    /* no mount keeps modes, owners and times from changing */
    AC_SUPERVISE_NETWORK = 0x2,     /* IP sockets must keep to the tree's own loopback */
    AC_SUPERVISE_TCP_PORTS = 0x4,   /* with that: Landlock does not refuse a TCP bind */
    AC_SUPERVISE_UNIX = 0x8,        /* Landlock does not judge Unix sockets with a path */
    AC_SUPERVISE_ABSTRACT = 0x10,   /* only the tree's own abstract sockets may be reached */
    AC_SUPERVISE_TERMINALS = 0x20,  /* it opens the tree's own terminals */
    AC_SUPERVISE_TRUNCATION = 0x40, /* Landlock does not judge truncate(2) */
    AC_SUPERVISE_LISTING = 0x80,    /* it opens the folders on the way to a hidden one */
    AC_SUPERVISE_READING = 0x100,   /* Landlock lets a hidden path be read */
    AC_SUPERVISE_AUDIT = 0x200,     /* it reports refused files and Unix sockets */
    AC_SUPERVISE_ADDRESSES = 0x400, /* it reports refused IP addresses */
    AC_SUPERVISE_BORROWING = 0x800  /* it acts on sockets and terminals in the tree's namespaces */
};

struct ac_supervisor {
    uint32_t duties;
};

enum {
    AC_MARK_WRITE,
    AC_MARK_SERVED, /* writable, but only through the supervisor */
    AC_MARK_READ,
    AC_MARK_DEVICE,
    AC_MARK_READ_ONLY,
    AC_MARK_HIDDEN,
    AC_MARK_FOREIGN,      /* a folder of other programs' things, such as the real /dev/shm */
    AC_MARK_SHARED_MEMORY /* the folder that stands in for /dev/shm */
};

/* A path of the policy follows. It is absolute, and has no symlink before its last name. */
struct ac_mark {
    int32_t kind;
};

/* Connections to these addresses go to the host's relay. IPv4 is mapped into IPv6. */
struct ac_route {
    uint8_t network[16];
    uint16_t prefix_bits;
    uint16_t port; /* 0 for any */
};

/* The supervisor's messages on the keeper's channel. Each is a struct ac_notice. */
enum {
    AC_CONNECTION = 0x300, /* an IP address; the relay's end of the connection is attached */
    AC_DENIED_ADDRESS,     /* an IP address */
    AC_DENIED_SOCKET,      /* a path, or "@" and an abstract name */
    AC_DENIED_READ,        /* a path */
    AC_DENIED_WRITE        /* a path */
};

/* A text follows, with no zero byte at its end. */
struct ac_notice {
    int32_t kind;
    uint32_t port;
};

/* 0 if a filter here may have a listener, and else the errno. */
int ac_can_listen(void);
int ac_probe_listener(void);
/* Whether pidfd_getfd is allowed here. */
int ac_can_borrow(void);
