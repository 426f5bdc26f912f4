"""The loop interface with no event loop: it runs one call, in the calling thread."""

from __future__ import annotations

import select
import types
from collections.abc import Coroutine, Generator
from functools import partial
from typing import Any, TypeVar

from .._kernel import signal_mask
from .interface import Callback, OnDone, Test, Work
from .reactor import Owner, Reactor

T = TypeVar("T")

# A signal does not end the wait if it came just before, or went to another thread.
_LONGEST_WAIT = 0.25


class _Cancelled(BaseException):
    pass


class _Task:
    """`interruption` is thrown into it when it next runs."""

    interruption: BaseException | None = None
    is_shielded = False

    def __init__(self, coroutine: Coroutine[Any, Any, Any], on_done: OnDone | None) -> None:
        self.coroutine = coroutine
        self.on_done = on_done


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


class BlockingLoop(Reactor):
    may_block = True
    _current: _Task

    def __init__(self, *, awaits_callbacks: bool = False) -> None:
        super().__init__()
        self.awaits_callbacks = awaits_callbacks
        self._poller = select.poll()  # Unlike epoll, it costs no system call but the wait.
        self._runnable: dict[_Task, None] = {}
        self._tasks: set[_Task] = set()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C is raised in the coroutine, at its await, so that it can clean up."""
        main = _Task(coroutine, None)
        self._runnable[main] = None
        try:
            while True:
                try:
                    for task in list(self._runnable):
                        self._step_main(main) if task is main else self._step(task)
                    self._dispatch()
                except StopIteration as stop:
                    value: T = stop.value
                    return value
                except BaseException as error:
                    if coroutine.cr_frame is None:  # type: ignore[attr-defined]
                        raise
                    main.interruption = error  # It came from a signal handler.
                    self._runnable[main] = None
        finally:
            self.end()
            coroutine.close()
            while self._tasks:
                self._tasks.pop().coroutine.close()

    def _step_main(self, main: _Task) -> None:
        """It runs no code of the user's, and never for long, so signals can wait for its await."""
        mask = signal_mask.get()
        try:
            signal_mask.put(signal_mask.ALL)  # The handler of one that came before runs after it.
            self._step(main)
        finally:
            signal_mask.put(mask)

    def _step(self, task: _Task) -> None:
        del self._runnable[task]
        self._current, interruption = task, task.interruption
        try:
            if interruption is None or (task.is_shielded and isinstance(interruption, _Cancelled)):
                task.coroutine.send(None)
            else:
                task.interruption = None
                task.coroutine.throw(interruption)
        except BaseException as error:
            if task.on_done is None:
                raise
            self._tasks.discard(task)
            task.on_done(None if isinstance(error, (StopIteration, _Cancelled)) else error)
        finally:
            del interruption

    def _poll(self) -> list[int]:
        left = 0 if self._runnable else self._wakes_at - self.now()
        left = _LONGEST_WAIT if left > _LONGEST_WAIT else max(left, 0)
        # The latest first: a child's exit is then the last news of it, and all is over at once.
        return [fd for fd, _ in self._poller.poll(left * 1000)[::-1]]

    def _fail(self, owner: Owner, error: BaseException) -> None:
        owner.fail(error if isinstance(error, Exception) else _Cancelled())
        if not isinstance(error, Exception):
            raise error

    def watch(self, fd: int, callback: Callback, owner: Owner, write: bool = False) -> None:
        self._poller.register(fd, select.POLLOUT if write else select.POLLIN)
        self._watches[fd] = callback, owner

    def unwatch(self, fd: int) -> None:
        if self._watches.pop(fd, None) is not None:
            self._poller.unregister(fd)

    def call_from_anywhere(self, callback: Callback) -> None:
        """No other thread knows of this loop's children, and their descriptors bring the news."""

    def start_task(self, work: Work, on_done: OnDone) -> Callback:
        async def run() -> None:
            await work()

        self._tasks.add(task := _Task(run(), on_done))
        self._runnable[task] = None
        return partial(self._cancel, task)

    def _cancel(self, task: _Task) -> None:
        task.interruption = _Cancelled()
        self.wake(task)

    async def checkpoint(self) -> None:
        self._runnable[self._current] = None
        await _suspend()

    async def raise_if_cancelled(self) -> None:
        pass

    async def park(self, waiters: dict[Any, Test], test: Test) -> None:
        waiters[task := self._current] = test
        try:
            await _suspend()
        finally:
            waiters.pop(task, None)

    def wake(self, token: Any) -> None:
        if token.on_done is None or token in self._tasks:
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
