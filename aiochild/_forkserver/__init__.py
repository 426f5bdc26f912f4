"""Python functions in children, forked from a warm single-threaded server.

In the caller:  client -> session -> link, request
In the server:  startup -> server -> door, reaper -> worker -> setup
In both:        address, handshake, pickling, wire
"""

from .client import ForkServer
from .handshake import AuthenticationError

__all__ = ["AuthenticationError", "ForkServer"]

AuthenticationError.__module__ = ForkServer.__module__ = "aiochild"
