"""For --idle-timeout: notices the command's output, and lets it through unchanged."""

from __future__ import annotations

import asyncio
import os
import select
import threading
import time
from contextlib import suppress

from .._io.pipes import CHUNK
from .._io.routes import INHERIT, Routes
from .output import STDERR, STDOUT, has_room, streams_are_joined, write


class Relay:
    """Copies a pipe to one of our streams. It takes a thread, as that stream may block."""

    error: OSError | None = None
    is_writing = False

    def __init__(self, target: int) -> None:
        self._source, self.inlet = os.pipe()
        self._target = target
        self.last_write = time.monotonic()
        self.done = asyncio.Event()
        threading.Thread(target=self._copy, args=[asyncio.get_running_loop()], daemon=True).start()

    def _copy(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            while chunk := os.read(self._source, CHUNK):
                self.is_writing = True
                write(self._target, chunk)
                self.last_write = time.monotonic()
                self.is_writing = False
        except BrokenPipeError:
            pass  # The command hears of it from the close below.
        except OSError as error:
            self.error = error
        self.is_writing = False
        os.close(self._source)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self.done.set)


class Activity:
    """A terminal stays the command's own, and we watch it. Anything else is relayed."""

    def __init__(self, *, watch: bool) -> None:
        self.relays: list[Relay] = []
        self._terminals: list[int] = []
        self._writes = select.epoll()
        self._last = time.monotonic()
        self.routes = Routes(INHERIT, INHERIT, INHERIT)
        if watch:
            output = self._watch(STDOUT)
            # One pipe for both keeps their order.
            errors = output if output and streams_are_joined() else self._watch(STDERR)
            self.routes = Routes(INHERIT, output, errors)

    def _watch(self, fd: int) -> int | None:
        if not os.get_inheritable(fd):  # It was closed.
            return INHERIT
        if os.isatty(fd):
            # Each write to a terminal wakes those who wait to write, which is an edge.
            self._writes.register(fd, select.EPOLLOUT | select.EPOLLET)
            self._terminals.append(fd)
            return INHERIT
        self.relays.append(relay := Relay(fd))
        return relay.inlet

    def note(self) -> None:
        self._last = time.monotonic()

    def silence(self) -> float:
        """Seconds since the last output. Waiting for our reader is not silence."""
        if (
            self._writes.poll(0)
            or not all(map(has_room, self._terminals))
            or any(relay.is_writing for relay in self.relays)
        ):
            self.note()
        return time.monotonic() - max([self._last, *(relay.last_write for relay in self.relays)])

    async def drain(self) -> None:
        """Once the command is gone, waits until its last bytes are out."""
        self._writes.close()
        for relay in self.relays:
            os.close(relay.inlet)
        for relay in self.relays:
            await relay.done.wait()
