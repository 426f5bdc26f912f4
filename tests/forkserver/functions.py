"""For children to run. It imports little, since each child imports it anew."""

import os
import resource
import signal
import time


def nap(*, deaf=False):
    """Prints its pid when it is ready."""
    if deaf:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, b"%d\n" % os.getpid())
    time.sleep(600)


def deaf_nap():
    nap(deaf=True)


def leave_a_grandchild():
    if (pid := os.fork()) == 0:
        time.sleep(600)
        os._exit(0)
    return pid


def nap_with_a_grandchild():
    os.write(1, b"%d %d\n" % (os.getpid(), leave_a_grandchild()))
    time.sleep(600)


def descriptors():
    found = {}
    for name in os.listdir("/proc/self/fd"):
        try:
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
        except FileNotFoundError:  # the listing's own
            pass
    return found


def fail(error):
    raise error


def fail_with_no_descriptor_free():
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    while True:
        os.dup(0)


def make_adder(amount):
    return lambda number: number + amount


class Fussy(Exception):
    """It pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
