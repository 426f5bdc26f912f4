/* Installs a filter that hands calls to the supervisor, and gives the supervisor its listener.
 * The rules of child.c apply. */
#include "native.h"

enum { SET_FILTER = 1, NEW_LISTENER = 1 << 3, WAIT_KILLABLE = 1 << 5 };

/* Returns the listener. `program` is a struct sock_fprog. */
long ac_install_with_listener(const void *program)
{
    /* With that flag, from Linux 5.19, no signal interrupts a call that is being served. */
    long listener = RAW(SYS_seccomp, SET_FILTER, NEW_LISTENER | WAIT_KILLABLE, program);
    return listener == -EINVAL ? RAW(SYS_seccomp, SET_FILTER, NEW_LISTENER, program) : listener;
}

/* A kernel that allows a listener gets as far as reading the program, which is not there. */
int ac_can_listen(void)
{
    long result = ac_install_with_listener(0);
    return result == -EFAULT ? 0 : (int)-result;
}

int ac_can_borrow(void)
{
    return RAW(AC_SYS_PIDFD_GETFD, -1, 0, 0) == -EBADF;
}

/* The supervisor gets our root too, since we may have mounts of our own. We then wait until it
 * has looked up the policy's paths, which our program could otherwise move first. */
void ac_submit_to_supervisor(struct ac_block *block, const void *program)
{
    int socket = ac_handed(block, AC_FD_TO_SUPERVISOR), fds[2];
    int32_t pid = (int32_t)RAW(SYS_getpid), error = EPIPE;
    fds[1] = (int)ac_check(block, AC_STEP_SUPERVISOR, ac_open("/", O_PATH), 0);
    fds[0] = (int)ac_check(block, AC_STEP_SUPERVISOR, ac_install_with_listener(program), 0);
    ac_check(block, AC_STEP_SUPERVISOR, ac_send_rights(socket, &pid, sizeof pid, fds, 2), 0);
    ac_close_all(fds, 2);
    while (RAW(SYS_read, socket, &error, sizeof error) == -EINTR) {
    }
    ac_check(block, AC_STEP_SUPERVISOR, -error, 0);
}
