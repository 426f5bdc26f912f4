"""Python functions in children, forked from a warm single-threaded server.

In the caller:  client -> session -> link, request -> pickling
In the server:  startup -> server -> door, events, settling -> worker -> reply -> by_value
In both:        address, blocking, context, handshake, wire
In C:           _native/server.c, reaper.c and worker.c, which the server reaches through core

Each megabyte and each at-fork handler in the server is paid for by every call. So it loads
this folder as a package of its own, `wire.PACKAGE`, without this file or the rest of aiochild,
and its modules import little: no `typing`, `enum`, `re`, `threading` or `logging`.
"""
