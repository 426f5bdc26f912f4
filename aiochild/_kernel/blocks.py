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
_HEADER_ROOM = 8 * (ffi.sizeof("struct ac_plan") + 3)  # as in ac_room

_spare: list[Any] = []
_in_use: list[Block] = []


class Block:
    """Holds a plan, and perhaps a lane, for one child. It keeps what the child reported."""

    __slots__ = ("lane", "memory", "report")

    def __init__(self, plan: Plan) -> None:
        data, header = plan.encode()
        zeros = data.count(0) + 12 * len(plan.moves)  # The child rewrites the moves.
        capacity = max(_USUAL_CAPACITY, len(data) + 8 * zeros + _HEADER_ROOM)
        is_usual = capacity == _USUAL_CAPACITY
        memory = _spare.pop() if _spare and is_usual else lib.ac_block_new(capacity)
        if not memory or lib.ac_block_load(memory, data, len(data), zeros) < 0:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        memory.plan = {"data_size": len(data), "report_fd": -1, **header}
        self.memory: Any = memory
        self.lane: lanes.Lane | None = None
        self.report: Report | None = None
        _in_use.append(self)

    def take_pipes(self) -> list[fds.Fd | None]:
        """Our ends of the standard streams' pipes, and of the report's."""
        return [None if number < 0 else fds.Fd(number) for number in self.memory.our_ends]

    def reclaim(self, child_is_dead: bool = False) -> bool:
        """Takes back what the child is done with. True once it has exec'd or died."""
        memory = self.memory
        if memory is None:
            return True
        if child_is_dead:  # An emulator's vfork shares no memory, and so clears nothing.
            memory.sharing = 0
        sharing = memory.sharing
        if self.lane is not None and (memory.received or not sharing):
            lane, self.lane = self.lane, None
            lane.release(memory.lane_state, memory.received)
        if sharing or self.memory is None:  # a finalizer may have come through meanwhile
            return not sharing
        self.memory = None
        _in_use.remove(self)
        if memory.report.step:
            self.report = read_report(memory.report)
        if memory.capacity == _USUAL_CAPACITY and len(_spare) < _SPARES:
            _spare.append(memory)
        else:
            lib.ac_block_free(memory)
        return True


def reclaim_all() -> None:
    """Takes back blocks and lanes from the children that nobody has polled."""
    for block in _in_use.copy():
        block.reclaim()
    if _in_use and not lanes.any_free():  # A plain copy would take longer, and wait as well.
        for block in _in_use:
            if block.lane is not None:
                lib.ac_await_closing(block.memory)
                block.reclaim()
                break


def _forget() -> None:
    for block in _in_use.copy():  # The children run in the original's memory, not in this copy.
        block.lane = None
        block.reclaim(child_is_dead=True)


fds.after_fork.append(_forget)
