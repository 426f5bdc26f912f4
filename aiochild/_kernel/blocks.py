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
from .lanes import Lane
from .native import ffi, lib
from .plan import Plan

_USUAL_CAPACITY = 60 * 1024
_SPARES = 32

_spare: list[Any] = []
_lent: list[Loan] = []


def load(plan: Plan) -> Any:
    """A block that holds the plan. Pass it on to `release` or to a `Loan`."""
    data = plan.data()
    strings = len(plan.argv) + len(plan.environment.variables)
    capacity = max(_USUAL_CAPACITY, len(data) + 8 * (strings + 3))
    block = _spare.pop() if _spare and capacity == _USUAL_CAPACITY else lib.ac_block_new(capacity)
    if block == ffi.NULL:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    fds.checked(lib.ac_block_load(block, data, len(data), strings))
    plan.fill(block.plan)
    return block


def release(block: Any) -> None:
    if block.capacity == _USUAL_CAPACITY and len(_spare) < _SPARES:
        _spare.append(block)
    else:
        lib.ac_block_free(block)


class Loan:
    """A block, and perhaps a lane, that a child uses. It keeps what the child reported."""

    __slots__ = ("block", "lane", "report")

    def __init__(self, block: Any, lane: Lane | None) -> None:
        self.block = block
        self.lane = lane
        self.report: Report | None = None
        _lent.append(self)

    def has_ended(self, *, child_is_dead: bool = False) -> bool:
        """Takes back what the child is done with. True once it has exec'd or died."""
        block = self.block
        if block is None:
            return True
        if child_is_dead:  # An emulator's vfork shares no memory, and so clears nothing.
            block.sharing = 0
        sharing = block.sharing
        if self.lane is not None and (block.received or not sharing):
            lane, self.lane = self.lane, None
            lane.release(emptied=bool(block.received))
        if sharing or self.block is None:  # a finalizer may have come through meanwhile
            return not sharing
        self.block = None
        _lent.remove(self)
        if block.report.step:
            self.report = read_report(block.report)
        release(block)
        return True


def collect() -> None:
    """Takes back blocks and lanes from the children that nobody has polled."""
    for loan in _lent.copy():
        loan.has_ended()
    if _lent and not lanes.any_free():  # A plain copy would take longer, and wait as well.
        for loan in _lent:
            if loan.lane is not None:
                lib.ac_await_closing(loan.block)
                loan.has_ended()
                break


def _forget_loans() -> None:
    for loan in _lent.copy():  # The children run in the original's memory, not in this copy.
        loan.lane = None
        loan.has_ended(child_is_dead=True)


fds.after_fork.append(_forget_loans)
