"""Python programs and functions in children, forked from a warm single-threaded server.

`caller/` runs in the user's process, `server/` in the server and its children, and `protocol/` in
both. Every call pays for each megabyte and each at-fork handler in the server. So the server loads
its two folders under a stand-in for the top package, `wire.PACKAGE`, and they import little: no
`typing`, `enum`, `re`, `threading` or `logging`.
"""
