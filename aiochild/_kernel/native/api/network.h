/* What leads a child in a network namespace to the host's relay. The child carries these records
 * out while it still has the capabilities for them. */

enum {
    AC_RECORD_NETLINK = 0x400, /* a request to the kernel's routing, as a whole netlink message */
    AC_RECORD_SOCKET           /* a struct ac_socket */
};

/* The child sends each socket here, with the socket's type as an int32_t. */
enum { AC_FD_TO_RELAY = -0x400 };

enum { AC_STEP_NETLINK = 0x400, AC_STEP_SOCKET };

/* A socket for the relay. A socket filter may follow, as an array of struct sock_filter. */
struct ac_socket {
    int32_t family, type, protocol;
    uint32_t address_size; /* 0 if it is not to be bound */
    uint8_t address[32];
};
