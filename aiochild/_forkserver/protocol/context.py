"""What a child takes from its caller beside the plan: the environment and `sys.path`."""

from __future__ import annotations

import marshal
import os
import sys
import time

_VERSION = 2  # Later ones can give equal values unequal bytes.


def dump(environment: bytes, path: list[str]) -> bytes:
    return marshal.dumps((environment, "\0".join(path)), _VERSION)


def search_path() -> list[str]:
    """`sys.path`, without the entries that `import` ignores."""
    return [str.__str__(entry) for entry in sys.path if isinstance(entry, str)]


def current() -> bytes:
    environment = b"".join([b"%b=%b\0" % pair for pair in os.environb.items()])
    return dump(environment, search_path())


def change(old: bytes, new: bytes | bytearray) -> None:
    old_environment, old_path = marshal.loads(old)
    environment, path = marshal.loads(new)
    if environment != old_environment:
        _set_environment(environment)
    if path != old_path:
        sys.path[:] = path.split("\0")


def _set_environment(block: bytes) -> None:
    wanted = dict(entry.partition(b"=")[::2] for entry in block.split(b"\0")[:-1])
    current = dict(os.environb)
    for name in current.keys() - wanted.keys():
        del os.environb[name]
    for name, value in wanted.items() - current.items():
        os.environb[name] = value
    if wanted.get(b"TZ") != current.get(b"TZ"):
        time.tzset()
