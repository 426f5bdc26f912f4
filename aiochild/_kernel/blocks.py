"""The memory that a child runs in until its exec.

No finalizer frees a block, and the C core refuses to free or reuse one that a child
still runs in. Everything here needs `fds.lock`.
"""

from __future__ import annotations

import errno
import os
from typing import Any

from . import fds, lanes
from .failure import read_report
from .native import lib
from .plan import Plan, Report

_USUAL_CAPACITY = 256 * 1024  # Only the pages that a plan touches take memory.
_SPARES = 32

_spare: list[Any] = []
_in_use: dict[Block, None] = {}


class Block:
    """Holds a plan, and perhaps a lane, for one child. It keeps what the child reported."""

    def __init__(self, plan: Plan) -> None:
        data = plan.encode()
        capacity = max(lib.ac_block_room(len(data)), _USUAL_CAPACITY)
        is_usual = capacity == _USUAL_CAPACITY
        if not (memory := _spare.pop() if _spare and is_usual else lib.ac_block_new(capacity)):
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        fds.checked(lib.ac_block_load(memory, data, len(data)))
        self.memory: Any = memory  # a `struct ac_block *`, or None once it is reclaimed
        self.lane: lanes.Lane | None = None
        self.report: Report | None = None
        _in_use[self] = None

    def take_pipes(self) -> list[fds.Fd | None]:
        """Our ends of the standard streams' pipes, and of the report's."""
        return [None if number < 0 else fds.Fd(number) for number in self.memory.our_ends]

    def reclaim(self, child_is_dead: bool = False) -> bool:
        """Takes back what the child is done with. True once it has exec'd or died."""
        if (memory := self.memory) is None:
            return True
        if child_is_dead:  # An emulator's vfork shares no memory, and so clears nothing.
            memory.sharing = 0
        sharing = memory.sharing
        if self.lane is not None and (memory.received or not sharing):
            lane, self.lane = self.lane, None
            lane.release(memory.lane_state, bool(memory.received))
        if sharing or self.memory is None:  # A finalizer may have reclaimed it meanwhile.
            return not sharing
        self.memory = None
        del _in_use[self]
        if memory.report.step:
            self.report = read_report(memory.report)
        if memory.capacity == _USUAL_CAPACITY and len(_spare) < _SPARES:
            _spare.append(memory)
        else:
            lib.ac_block_free(memory)
        return True


def await_closing() -> None:
    """Waits briefly until the newest child has closed its copies of our descriptors.

    Call it before the host's code runs again, but late: by then there is rarely any wait.
    """
    block = next(reversed(_in_use), None)
    memory = None if block is None else block.memory
    # With a lane the child is on our own table, and has no copies yet.
    if memory is not None and memory.holding and memory.lane_state != lib.AC_LANE_LOADED:
        lib.ac_await_closing(memory)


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
