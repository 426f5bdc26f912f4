"""Python functions in children, forked from a warm single-threaded server.

In the caller:  client -> session -> link, request -> pickling
In the server:  startup -> server -> door, reaper, settling -> worker -> setup, reply -> by_value
In both:        address, handshake, wire

Each megabyte and each at-fork handler in the server is paid for by every call. So it loads
this folder as a package of its own, `wire.PACKAGE`, without this file or the rest of aiochild,
and its modules import little: no `typing`, `enum`, `re`, `threading` or `logging`.
"""

from .client import ForkServer
from .handshake import AuthenticationError

__all__ = ["AuthenticationError", "ForkServer"]

AuthenticationError.__module__ = ForkServer.__module__ = "aiochild"
