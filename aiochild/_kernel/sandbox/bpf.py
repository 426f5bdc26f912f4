"""Compiles a table of rules into a seccomp program."""

from __future__ import annotations

import errno
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .calls import Cpu

# A verdict is what a seccomp program returns.
ALLOW = 0x7FFF0000
SUPERVISE = 0x7FC00000
_KILL_PROCESS = 0x80000000
_FAIL_WITH = 0x00050000

_ALL_BITS = 0xFFFFFFFF
_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_NUMBER, _ABI, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_LONGEST_BRANCH = 255
_ENCODING = struct.Struct("HBBI")


def refuse(error: int) -> int:
    """The verdict that fails a call with this errno."""
    return _FAIL_WITH | error


class Arg(NamedTuple):
    """The condition `argument & mask == value`, or with `equal=False` its opposite.

    It tests the low 32 bits, which are all that the kernel reads of an int, or else the `high` 32.
    """

    position: int
    value: int
    mask: int = _ALL_BITS
    equal: bool = True
    high: bool = False


class Rule(tuple[str, int, tuple[Arg, ...]]):
    """A row of the table: `call` gets `verdict` if all the `conditions` hold."""

    __slots__ = ()

    def __new__(cls, call: str, verdict: int, *conditions: Arg) -> Rule:
        return super().__new__(cls, (call, verdict, conditions))


class _Instruction(NamedTuple):
    code: int
    value: int
    skip_if_true: int = 0
    skip_if_false: int = 0


_Code: TypeAlias = list[_Instruction]


def compile_rules(rules: Iterable[Rule], cpu: Cpu) -> bytes:
    """Returns an array of `struct sock_filter`, in which a call's first matching rule wins.

    A call that no rule matches is allowed if it has been reviewed, and is otherwise missing. A
    call through another ABI, where the numbers mean other things, kills the process.
    """
    by_number: dict[int, list[Rule]] = {}
    for rule in rules:
        if (number := cpu.numbers[rule[0]]) is not None:
            by_number.setdefault(number, []).append(rule)
    edges = {edge for span in cpu.reviewed for edge in (span.start, span.stop)}
    edges.update(edge for number in by_number for edge in (number, number + 1))

    spans: list[tuple[int, _Code]] = []  # each from its first number up to the next span's
    for first in sorted(edges):
        is_reviewed = any(first in span for span in cpu.reviewed)
        code = _judge(by_number.get(first, ()), ALLOW if is_reviewed else refuse(errno.ENOSYS))
        if not spans or spans[-1][1] != code:
            spans.append((first, code))
    program = [
        _Instruction(_LOAD, _ABI),
        _Instruction(_IF_EQUAL, cpu.abi, skip_if_true=1),
        _Instruction(_RETURN, _KILL_PROCESS),
        _Instruction(_LOAD, _NUMBER),
        *_search(spans),
    ]
    return b"".join([_ENCODING.pack(code, yes, no, value) for code, value, yes, no in program])


def _search(spans: Sequence[tuple[int, _Code]]) -> _Code:
    """A binary search by number. It is worth it: at each start, the kernel runs the program once
    for every call, to learn which are always allowed."""
    if len(spans) == 1:
        return spans[0][1]
    middle = len(spans) // 2
    edge, lower, upper = spans[middle][0], _search(spans[:middle]), _search(spans[middle:])
    if len(lower) <= _LONGEST_BRANCH:
        return [_Instruction(_IF_AT_LEAST, edge, skip_if_true=len(lower)), *lower, *upper]
    far_branch = _Instruction(_IF_AT_LEAST, edge, skip_if_false=1), _Instruction(_JUMP, len(lower))
    return [*far_branch, *lower, *upper]


def _judge(rules: Iterable[Rule], otherwise: int) -> _Code:
    """The code for one call, which always returns."""
    code: _Code = []
    for _, verdict, conditions in rules:
        row = [_Instruction(_RETURN, verdict)]
        for condition in reversed(conditions):
            row = _require(condition, skip=len(row)) + row
        code += row
        if not conditions:
            return code
    return [*code, _Instruction(_RETURN, otherwise)]


def _require(condition: Arg, skip: int) -> _Code:
    """Code that skips the next `skip` instructions unless the condition holds."""
    code = [_Instruction(_LOAD, _ARGUMENTS + 8 * condition.position + 4 * condition.high)]
    if condition.mask != _ALL_BITS:
        code.append(_Instruction(_AND, condition.mask))
    skips = (0, skip) if condition.equal else (skip, 0)
    return [*code, _Instruction(_IF_EQUAL, condition.value, *skips)]
