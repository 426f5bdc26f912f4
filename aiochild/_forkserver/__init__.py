"""Python functions in children, forked from a warm single-threaded server.

Each megabyte and each at-fork handler in the server is paid for by every call. So it loads
`server/` and `protocol/` under a stand-in for the top package, `wire.PACKAGE`, and they import
little: no `typing`, `enum`, `re`, `threading` or `logging`.
"""
