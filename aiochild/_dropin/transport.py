"""`asyncio.SubprocessTransport` for one `Lifecycle`."""

from __future__ import annotations

import asyncio
import io
import signal
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from .._engine.lifecycle import Lifecycle
from .._io.routes import NAMES
from .._kernel import fds
from .._kernel.process import EXITED, Process
from .._loops.scope import Scope
from .popen import Popen


class Transport(asyncio.SubprocessTransport):
    """The protocol hears of each event in a callback of its own, as from asyncio's transport.

    `connection_made` is the first. `connection_lost` is the last, once the child has
    exited and every pipe is closed.
    """

    _closed = False
    _exited = False  # Whether the protocol has been told. The engine may know sooner.
    _finished = False

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        protocol: asyncio.SubprocessProtocol,
        scope: Scope,
        lifecycle: Lifecycle,
        process: Process,
        args: Any,
    ) -> None:
        self._loop = loop
        self._protocol: Any = protocol
        self._scope = scope
        self._lifecycle = lifecycle
        self._process = process
        # A dropped transport does what the loop's own would. asyncio's kills its child, but before
        # Python 3.12 it is never collected in time to. uvloop's does not.
        is_stock = isinstance(loop, asyncio.BaseEventLoop)
        self._kills_when_dropped = is_stock and sys.version_info >= (3, 12)
        self._proc = Popen(lifecycle, process, args)
        self._pipes: dict[int, Any] = {}
        self._open_pipes = 0
        self._held_back: list[tuple[Any, ...]] | None = []
        super().__init__({"subprocess": self._proc})
        lifecycle.release()  # We took its pipes, so this only closes the pidfd at the exit.

    async def _connect(self, ends: dict[int, fds.Fd]) -> None:
        """Hands our pipe ends to the loop, and introduces this transport to the protocol."""
        loop = self._loop
        # uvloop closes the descriptor itself, and then the file. If the file closed it again, it
        # might close another that had got the same number.
        file_owns = isinstance(loop, asyncio.BaseEventLoop)
        for target, fd in ends.items():
            file = io.FileIO(fd.detach(), "r" if target else "w", closefd=file_owns)
            setattr(self._proc, NAMES[target], file)
            connect: Any = loop.connect_read_pipe if target else loop.connect_write_pipe
            pipe, _ = await connect(_PipeProtocol(self, target).itself, file)
            self._pipes[target] = pipe if target or file_owns else _UvloopStdin(pipe)
        loop.call_soon(self._protocol.connection_made, self)
        try:
            await asyncio.sleep(0)
        finally:
            self._begin()

    def _begin(self) -> None:
        """Lets events through. The caller runs first, so it never gets a finished transport."""
        events, self._held_back = self._held_back or (), None
        for event in events:
            self._tell(*event)
        self._lifecycle.observe(self._on_step)
        if not self._lifecycle.is_over:  # The end of the loop is ours to deal with.
            self._scope.loop.admit(self)
            self._scope.loop.discharge(self._lifecycle)
        self._on_step(self._lifecycle)

    # ---- Events

    def _tell(self, callback: Callable[..., object], *args: Any) -> None:
        if self._held_back is None:
            self._loop.call_soon(callback, *args)
        else:
            self._held_back.append((callback, *args))

    def _on_step(self, lifecycle: Lifecycle) -> None:
        # One pass of the loop later, so that output which was ready at the exit is delivered first.
        if lifecycle.is_over and not self._loop.is_closed():
            self._scope.loop.discharge(self)
            self._loop.call_soon(self._on_exit)

    def _on_exit(self) -> None:
        if not self._exited:
            self._exited = True
            self._let_go()
            self._tell(self._protocol.process_exited)
            self._finish_if_done()
            self._scope.notify()

    def _on_pipe_lost(self, target: int, error: Exception | None) -> None:
        self._open_pipes -= 1
        self._tell(self._protocol.pipe_connection_lost, target, error)
        self._finish_if_done()

    def _finish_if_done(self) -> None:
        if self._exited and not self._open_pipes:
            self._tell(self._finish)

    def _finish(self) -> None:
        try:
            self._protocol.connection_lost(None)
        finally:
            self._finished = True
            self._protocol = None

    def _let_go(self) -> None:
        """Drops the engine's references to this transport, so that it can be collected."""
        self._lifecycle.forget(self._on_step)
        self._scope.loop.discharge(self)

    def end_with_loop(self) -> None:
        """Lets the child outlive the loop, until this transport is closed or perhaps collected."""
        self._let_go()
        if not self._kills_when_dropped:
            self._process.reap_in_background()
        elif sys.is_finalizing():
            self._lifecycle.end_now()
        else:  # Unlike __del__, this keeps the collector from closing the pidfd first.
            weakref.finalize(self, self._lifecycle.end_now)

    # ---- The interface

    async def _wait(self) -> int:
        """`asyncio.subprocess.Process.wait` calls this. It returns at the exit."""
        await self._scope.until(lambda: self._exited)
        return int(self._lifecycle.status())

    def get_pid(self) -> int:
        return self._proc.pid

    def get_returncode(self) -> int | None:
        """Raises `ExitStatusLost` if it was lost: `None` would say that the child still runs."""
        return int(self._lifecycle.status()) if self._exited else None

    def get_pipe_transport(self, fd: int) -> asyncio.BaseTransport | None:
        return self._pipes.get(fd)

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._protocol  # type: ignore[no-any-return]

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def send_signal(self, signal: int) -> None:
        if self._finished:
            raise ProcessLookupError
        self._proc.send_signal(signal)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        """Closes the pipes, and kills the child if it still runs."""
        self._close(kill=True)

    def _close(self, *, kill: bool) -> None:
        # A forked copy of the host shares the loop's epoll set, and must not remove pipes from it.
        if self._closed or not self._lifecycle.is_ours:
            return
        self._closed = True
        if self._loop.is_closed():
            for file in (self._proc.stdin, self._proc.stdout, self._proc.stderr):
                if file is not None:
                    file.close()
            if kill:
                self._lifecycle.end_now()
            return
        for pipe in self._pipes.values():
            pipe.close()
        process = self._process
        process.poll()
        if kill and process.state < EXITED:
            try:
                self._proc.kill()
            except PermissionError:
                pass  # A set-id program cannot be killed, and asyncio ignores that too.

    def __del__(self, warn: Any = warnings.warn) -> None:
        if not self._closed and self._lifecycle.is_ours:
            message = f"unclosed transport {self!r}"
            self._close(kill=self._kills_when_dropped)
            warn(message, ResourceWarning, source=self)

    def __repr__(self) -> str:
        state = f"returncode={self._process.status}" if self._exited else "running"
        return f"<aiochild.Transport{' closed' * self._closed} pid={self._proc.pid} {state}>"


class _PipeProtocol(asyncio.Protocol):
    """Passes one pipe's events on."""

    __slots__ = ("_owner", "_target")

    def __init__(self, owner: Transport, target: int) -> None:
        self._owner = owner
        self._target = target
        owner._open_pipes += 1

    def itself(self) -> _PipeProtocol:
        return self

    def data_received(self, data: bytes) -> None:
        owner = self._owner
        owner._tell(owner._protocol.pipe_data_received, self._target, data)

    def pause_writing(self) -> None:
        self._owner._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._owner._protocol.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner._on_pipe_lost(self._target, exc)
        del self._owner


class _UvloopStdin:
    """A child's stdin on uvloop. Like asyncio's, it drops what is written once the pipe is closed.

    uvloop's own raises `RuntimeError`, so `communicate` would fail if the child had exited first.
    """

    __slots__ = ("_pipe",)

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def write(self, data: bytes) -> None:
        if not self._pipe.is_closing():
            self._pipe.write(data)

    def writelines(self, lines: list[bytes]) -> None:
        if not self._pipe.is_closing():
            self._pipe.writelines(lines)

    def write_eof(self) -> None:
        if not self._pipe.is_closing():
            self._pipe.write_eof()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipe, name)

    def __repr__(self) -> str:
        return repr(self._pipe)
