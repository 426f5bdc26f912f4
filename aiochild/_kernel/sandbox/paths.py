"""Finds the files that a `Sandbox` names. Each result is absolute, and has no symlink in it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from ..._model.sandbox import Sandbox

_MOST_LINKS = 40  # as in the kernel
# These mean something else in each process, so they are left for the child to follow.
_CHILDS_OWN = (
    *(b"/proc/self", b"/proc/thread-self"),
    *(b"/dev/fd", b"/dev/stdin", b"/dev/stdout", b"/dev/stderr"),
)


class Paths(NamedTuple):
    """The fields of a `Sandbox`, less what adds nothing. Where they nest, the deepest holds.

    `read_only` also has the symlinks within `write` that lead to an exception, which the child
    could otherwise point elsewhere. `read` covers `read_only`.
    """

    write: tuple[bytes, ...]
    read: tuple[bytes, ...] | None
    read_only: tuple[bytes, ...]
    hide: tuple[bytes, ...]
    private: tuple[bytes, ...]


class _Found(NamedTuple):
    path: bytes
    links: tuple[bytes, ...] = ()  # the symlinks on the way to it


def is_within(path: bytes, folder: bytes) -> bool:
    """True if `path` is `folder`, or lies beneath it."""
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def is_within_any(path: bytes, folders: Iterable[bytes]) -> bool:
    return not {path, *parents(path)}.isdisjoint(folders)


def parents(path: bytes) -> list[bytes]:
    """The folders above `path`, nearest first."""
    found = []
    while path != b"/":
        found.append(path := path.rpartition(b"/")[0] or b"/")
    return found


def is_childs_own(path: bytes) -> bool:
    return path.startswith(_CHILDS_OWN) and is_within_any(path, _CHILDS_OWN)


def real_path(path: bytes) -> bytes | None:
    """None if there is no such file."""
    try:
        return _follow(path).path
    except OSError:
        return None


def find(sandbox: Sandbox, cwd: bytes) -> Paths:
    """Raises if a path is missing, or if `cwd`, the child's directory, makes one ambiguous."""
    write, read, read_only, hide, private = (
        _find_all(field, getattr(sandbox, field) or (), cwd) for field in Paths._fields
    )
    for found in private:
        if found.path == b"/" or not os.path.isdir(found.path):
            name = os.fsdecode(found.path)
            raise ValueError(f"sandbox.private takes folders other than /, and has {name!r}")

    writable = {found.path for found in write}
    links = {link for found in read_only + hide for link in found.links}
    roles: dict[bytes, str] = {}  # If a path has two roles, the later one holds.
    for role, paths in (
        ("read", _not_redirected(read, writable)),
        ("write", _not_redirected(write, writable)),
        ("read_only", [found.path for found in read_only]),
        ("read_only", [link for link in links if is_within_any(link, writable)]),
        ("private", [found.path for found in private]),
        ("hide", [found.path for found in hide]),
    ):
        roles.update(dict.fromkeys(paths, role))

    kept: dict[bytes, str] = {}
    for path in sorted(roles):  # A folder comes before what it holds.
        around = next((kept[parent] for parent in parents(path) if parent in kept), None)
        if around not in _ADDS_NOTHING_WITHIN[roles[path]]:
            kept[path] = roles[path]

    def having(*wanted: str) -> tuple[bytes, ...]:
        return tuple([path for path, role in kept.items() if role in wanted])

    readable = [path for path in having("read", "read_only") if path not in links]
    return Paths(
        write=having("write"),
        read=None if sandbox.read is None else tuple(readable),
        read_only=having("read_only"),
        hide=having("hide"),
        private=having("private"),
    )


_ADDS_NOTHING_WITHIN = {
    "write": ("write",),
    "read": ("write", "read", "read_only"),
    "read_only": ("read_only", "hide"),
    "hide": ("hide", "private"),
    "private": (),
}


def _not_redirected(listed: list[_Found], writable: set[bytes]) -> list[bytes]:
    """Drops the paths that follow a symlink within `write`: an earlier child may have made it."""
    return [
        path
        for path, links in listed
        if all(writable.intersection(parents(link)) <= {path} for link in links)
    ]


def _find_all(field: str, listed: Iterable[str | bytes], cwd: bytes) -> list[_Found]:
    found = []
    for given in listed:
        path = os.path.expanduser(os.fsencode(given))
        if cwd and not path.startswith(b"/"):
            _refuse_if_ambiguous(field, path, cwd)
        try:
            if field in ("write", "read") and is_childs_own(path):
                os.stat(path)
                found.append(_Found(path))
            else:
                found.append(_follow(path))
        except OSError as error:
            if field == "hide" and error.errno == errno.EACCES:
                # The child might unlock the folder that keeps us out, so all of that is hidden.
                found.append(_follow(os.path.dirname(error.filename)))
            elif field != "hide" or error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                message = f"{error.strerror} (cannot find a path of sandbox.{field})"
                raise OSError(error.errno, message, os.fsdecode(given)) from None
    return found


def _refuse_if_ambiguous(field: str, path: bytes, cwd: bytes) -> None:
    childs = real_path(os.path.join(cwd, path))
    if childs is not None and childs != real_path(path):
        raise ValueError(
            f"{os.fsdecode(path)!r} in sandbox.{field} is ambiguous: it starts from this process's "
            f"directory, but from cwd it would be {os.fsdecode(childs)!r}. Give an absolute path"
        )


def _follow(path: bytes) -> _Found:
    """As a strict `os.path.realpath`, but it also notes the symlinks."""
    current = b"" if path.startswith(b"/") else os.getcwdb().rstrip(b"/")
    links: list[bytes] = []
    pending = path.split(b"/")[::-1]
    while pending:
        name = pending.pop()
        if name == b"..":
            current = current.rpartition(b"/")[0]
        elif name not in (b"", b"."):
            entry = current + b"/" + name
            if not stat.S_ISLNK(os.lstat(entry).st_mode):
                current = entry
                continue
            links.append(entry)
            if len(links) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(entry)
            current = b"" if target.startswith(b"/") else current
            pending += target.split(b"/")[::-1]
    return _Found(current or b"/", tuple(links))
