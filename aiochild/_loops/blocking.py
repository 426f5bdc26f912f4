"""The loop interface with no event loop: it runs one call, in the calling thread."""

from __future__ import annotations

import contextvars
import select
from collections.abc import Coroutine
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from .interface import Callback, OnDone, Test, Work, suspend
from .interrupts import Interrupts
from .reactor import Owner, Reactor

T = TypeVar("T")

# A signal does not end the wait if it came just before, or went to another thread.
_LONGEST_WAIT = 0.25


class _Cancelled(BaseException):
    pass


class _Task:
    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.coroutine = coroutine
        self.interruption: BaseException | None = None  # to throw into it when it next runs
        self.is_shielded = False

    def step(self) -> None:
        """Runs the coroutine up to its next await. Raises `StopIteration` at its end."""
        error = self.interruption
        try:
            if error is None or (self.is_shielded and isinstance(error, _Cancelled)):
                self.coroutine.send(None)
            else:
                self.interruption = None
                self.coroutine.throw(error)
        finally:
            del error  # It would make a cycle with its own traceback.


class BlockingLoop(Reactor):
    _main: _Task
    _current: _Task

    def __init__(self, *, awaits_callbacks: bool = False) -> None:
        super().__init__()
        self.awaits_callbacks = awaits_callbacks
        self._poller = select.poll()  # Unlike epoll, it costs no system call but the wait.
        self._interrupts = Interrupts()
        self._runnable: dict[_Task, None] = {}
        self._background: dict[_Task, tuple[OnDone, contextvars.Context]] = {}

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """What a signal handler raises is thrown into the coroutine, so that it can clean up."""
        self._main = _Task(coroutine)
        self._runnable[self._main] = None
        try:
            self._interrupts.hold()
            while True:
                try:
                    for task in list(self._runnable):
                        self._step(task)
                    self._dispatch()
                except StopIteration as stop:
                    value: T = stop.value
                    return value
                except BaseException as error:
                    if coroutine.cr_frame is None:  # type: ignore[attr-defined]
                        raise
                    self._main.interruption = error
                    self.wake(self._main)
        finally:
            try:
                self.end()
                for task in (self._main, *self._background):
                    task.coroutine.close()
            finally:
                self._interrupts.release()

    def _step(self, task: _Task) -> None:
        del self._runnable[task]
        self._current = task
        if task is self._main:
            task.step()
            return
        on_done, context = self._background[task]
        try:
            with self.interruptible():  # Background tasks run the user's code, which may block.
                context.run(task.step)
        except BaseException as error:
            del self._background[task]
            self._runnable.pop(task, None)
            task.coroutine.close()
            on_done(None if isinstance(error, (StopIteration, _Cancelled)) else error)

    def interruptible(self) -> AbstractContextManager[None]:
        return self._interrupts.allowed()

    def _poll(self) -> list[int]:
        left = 0 if self._runnable else self._wakes_at - self.now()
        with self.interruptible():
            ready = self._poller.poll(min(max(left, 0), _LONGEST_WAIT) * 1000)
        return [fd for fd, _ in ready]

    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        self._poller.register(fd, select.POLLOUT if write else select.POLLIN)
        self._watches[fd] = callback, owner

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None) is not None:
            self._poller.unregister(fd)

    def call_from_anywhere(self, callback: Callback) -> None:
        """Does nothing. What another thread learns of a child, its descriptors tell us too."""

    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        async def run() -> None:
            await work()

        task = _Task(run())
        self._background[task] = on_done, contextvars.copy_context()
        self.wake(task)
        return partial(self._cancel, task)

    def _cancel(self, task: _Task) -> None:
        task.interruption = _Cancelled()
        self.wake(task)

    async def checkpoint(self) -> None:
        self.wake(self._current)
        await suspend()

    async def raise_if_cancelled(self) -> None:
        pass

    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        waiters[task := self._current] = test
        try:
            await suspend()
        finally:
            waiters.pop(task, None)

    def wake(self, token: Any) -> None:
        if token is self._main or token in self._background:
            self._runnable[token] = None

    async def shielded(self, wait: Work) -> None:
        task = self._current
        task.is_shielded = True
        try:
            await wait()
        finally:
            task.is_shielded = False
        if task.interruption is not None:
            await self.checkpoint()
