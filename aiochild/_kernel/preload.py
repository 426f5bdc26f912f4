"""What the engine needs from outside this package, loaded with the package.

The engine itself loads later, when the host may have lost the right to read Python's library.
"""

# ruff: noqa: F401
import fcntl
import heapq
import resource
import select
import shlex
import struct
import termios
import tty

from . import native
