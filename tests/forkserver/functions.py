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


def hang(folder, deaf=False):
    """With a grandchild. Once both run, it makes a folder that is named after them."""
    if deaf:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.mkdir(f"{folder}/{os.getpid()} {leave_a_grandchild()}")
    time.sleep(600)


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.002)
    return os.getpid()


def append(path, text):
    with open(path, "a") as file:
        file.write(text)
    return text


class TwoPart(Exception):
    """Plain `pickle` cannot load it."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.second = second


class Fussy(TwoPart):
    """It pickles, but does not unpickle."""

    def __reduce__(self):
        return Fussy, self.args


class OnLoad:
    """Unpickling it calls the function."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def leave_a_daemon():
    """Returns its pid once it has left the session and lost its parent."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        os.setsid()
        os.write(writer, b"%d" % leave_a_grandchild())
        os._exit(0)
    os.waitpid(pid, 0)
    daemon = int(os.read(reader, 99))
    os.close(reader)
    os.close(writer)
    return daemon


def nap_with_a_daemon():
    os.write(1, b"%d %d\n" % (os.getpid(), leave_a_daemon()))
    time.sleep(600)


def leave_a_stray(leave):
    """Returns the pid of a child, once that has called `leave`."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        leave()
        os.write(writer, b"!")
        time.sleep(600)
        os._exit(0)
    os.read(reader, 1)
    return pid


def nap_with_strays():
    os.write(1, b"%d %d %d\n" % (os.getpid(), leave_a_stray(os.setpgrp), leave_a_stray(os.setsid)))
    time.sleep(600)
