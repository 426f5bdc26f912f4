"""contain="tree": the child runs under the keeper of _native/keeper.c."""

from __future__ import annotations

import os
import signal
from contextlib import ExitStack

from . import blocks, environment, fds
from .launch import launch
from .local import LocalProcess
from .native import KEEPER, ffi, lib
from .plan import Plan
from .process import tether_to_thread
from .remote import RemoteProcess

_PROGRAM = os.fsencode(KEEPER)


class KeptProcess(RemoteProcess):
    """The keeper's child. It is over when the keeper, our own child, is reaped."""

    def __init__(self, plan: Plan, channel: fds.Fd, keeper: LocalProcess) -> None:
        super().__init__(plan, channel, "its keeper", wants_pidfd=keeper.pidfd is not None)
        self.pid = keeper.pid  # until the child's is known
        self._keeper = keeper

    def waits_on(self) -> tuple[int, ...]:
        # The keeper's exit counts from the start: only then is its lane sure to be drained.
        return super().waits_on() + self._keeper.waits_on()[:1]

    def poll(self) -> bool:
        with fds.lock:
            news = self._keeper.poll()
            news = super().poll() or news
            if self._keeper.exited and self._listening:  # a fork holds the socket's other end
                self._lose_parent()
        return news

    def _lose_parent(self) -> None:
        self._keeper.poll()
        self.failure = self.failure or self._keeper.failure
        super()._lose_parent()

    def _signal(self, number: int) -> None:
        super()._signal(number)
        self._keeper.poll()
        if self._keeper.started and number:
            self._keeper.signal(signal.SIGCONT)  # in case a descendant has stopped it

    def is_over(self) -> bool:
        return self._keeper.exited and super().is_over()

    def close(self) -> None:
        super().close()
        self._keeper.close()


def launch_tree(plan: Plan) -> KeptProcess:
    """Starts a keeper, which gets the plan in a memory file, and the plan's descriptors."""
    with fds.lock, ExitStack() as transient, ExitStack() as on_failure:
        channel, keepers_end = fds.socket_pair()
        on_failure.callback(channel.close)
        transient.callback(keepers_end.close)
        file = fds.Fd(fds.checked(lib.ac_memory_file(b"aiochild-plan")))
        transient.callback(file.close)
        _write(plan, file.number)

        argv = (b"aiochild-keeper", b"%d" % keepers_end.number, b"%d" % file.number)
        outer = Plan(_PROGRAM, argv, environment.EMPTY)
        outer.confirm = False
        outer.fields["signal_mask"] = 2**64 - 1
        # What stays ignored has to pass through the keeper, which itself needs SIGCHLD.
        ignored = plan.fields.get("keep_ignored", 0)
        outer.fields["keep_ignored"] = ignored & ~(1 << (signal.SIGCHLD - 1))
        sources = {source for source, _, _ in plan.moves if source >= 0}
        for number in {keepers_end.number, file.number, *sources}:
            outer.move(number, number)
        process = KeptProcess(plan, channel, launch(outer, leads_group=False))
        on_failure.pop_all()
    if plan.flags & lib.AC_TETHER:
        tether_to_thread(process)
    return process


def _write(plan: Plan, fd: int) -> None:
    block = blocks.load(plan)
    try:
        block.plan.parent = os.getpid()
        rest = memoryview(ffi.buffer(block, ffi.sizeof(block[0]) + block.plan.data_size))
        while rest:
            rest = rest[os.write(fd, rest) :]
    finally:
        blocks.release(block)
