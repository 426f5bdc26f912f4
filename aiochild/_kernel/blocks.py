"""The memory that a child runs in until its exec.

No finalizer frees a block, and the C core refuses to free or reuse one that a child
still runs in. Everything here needs `fds.lock`.
"""

from __future__ import annotations

import errno
import os
from typing import Any

from . import fds, lanes
from .failure import Report, read_report
from .native import ffi, lib
from .plan import Plan

_USUAL_CAPACITY = 60 * 1024
_SPARES = 32


def _word(*member: str) -> int:
    return int(ffi.offsetof("struct ac_block", *member)) // 4


# A block's header is read as an array of words, which is much quicker than by name.
_SHARING, _RECEIVED, _STEP = _word("sharing"), _word("received"), _word("report", "step")
_HOLDING, _LANE_STATE = _word("holding"), _word("lane_state")
LAUNCHED = slice(_word("pid"), _word("refused") + 1)  # what `ac_launch` leaves for its caller

_spare: list[tuple[Any, memoryview]] = []
_in_use: dict[Block, None] = {}


def _new(capacity: int) -> tuple[Any, memoryview]:
    if not (memory := lib.ac_block_new(capacity)):
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    return memory, memoryview(ffi.buffer(memory)).cast("i")


class Block:
    """Holds a plan, and perhaps a lane, for one child. It keeps what the child reported."""

    __slots__ = ("_is_usual", "lane", "memory", "report", "words")

    def __init__(self, plan: Plan) -> None:
        data, rest, moves, paths, arguments, variables = plan.parts()
        load = data, len(data), rest, len(rest), plan.flags, moves, paths, arguments, variables
        memory, words = usual = _spare.pop() if _spare else _new(_USUAL_CAPACITY)
        if needed := lib.ac_block_load(memory, *load):
            _spare.append(usual)
            memory, words = _new(fds.checked(needed))
            lib.ac_block_load(memory, *load)
        for name in plan.fields:
            setattr(memory.plan, name, plan.fields[name])
        self.memory: Any = memory
        self.words, self._is_usual = words, not needed
        self.lane: lanes.Lane | None = None
        self.report: Report | None = None
        _in_use[self] = None

    def take_pipes(self) -> list[fds.Fd | None]:
        """Our ends of the standard streams' pipes, and of the report's."""
        return [None if number < 0 else fds.Fd(number) for number in self.memory.our_ends]

    def reclaim(self, child_is_dead: bool = False) -> bool:
        """Takes back what the child is done with. True once it has exec'd or died."""
        memory, words = self.memory, self.words
        if memory is None:
            return True
        if child_is_dead:  # An emulator's vfork shares no memory, and so clears nothing.
            words[_SHARING] = 0
        sharing = words[_SHARING]
        if self.lane is not None and (words[_RECEIVED] or not sharing):
            lane, self.lane = self.lane, None
            lane.release(words[_LANE_STATE], bool(words[_RECEIVED]))
        if sharing or self.memory is None:  # a finalizer may have come through meanwhile
            return not sharing
        self.memory = None
        del _in_use[self]
        if words[_STEP]:
            self.report = read_report(memory.report)
        if self._is_usual and len(_spare) < _SPARES:
            _spare.append((memory, words))
        else:
            lib.ac_block_free(memory)
        return True


def await_closing() -> None:
    """Waits briefly until the newest child has closed its copies of our descriptors.

    Call it before the host's code runs again, but late: by then there is rarely any wait.
    """
    if (block := next(reversed(_in_use), None)) is not None:
        words = block.words
        # With a lane it is on our own table, and has no copies yet.
        if words[_HOLDING] and words[_LANE_STATE] != lib.AC_LANE_LOADED and block.memory:
            lib.ac_await_closing(block.memory)


def reclaim_all() -> None:
    """Takes back blocks and lanes from the children that nobody has polled."""
    for block in list(_in_use):
        block.reclaim()
    if _in_use and not lanes.free:  # A plain copy would take longer, and wait as well.
        for block in _in_use:
            if block.lane is not None:
                lib.ac_await_closing(block.memory)
                block.reclaim()
                break


def _forget() -> None:
    for block in list(_in_use):  # The children run in the original's memory, not in this copy.
        block.lane = None
        block.reclaim(child_is_dead=True)


fds.after_fork.append(_forget)
