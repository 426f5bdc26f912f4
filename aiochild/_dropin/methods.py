"""`loop.subprocess_exec` and `loop.subprocess_shell`, with the standard library's checks."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from .options import Request
from .start import start

_Factory = Callable[[], asyncio.SubprocessProtocol]


def overrides(kind: type[asyncio.AbstractEventLoop]) -> tuple[Any, Any]:
    """The two methods for a class of loop. `preexec_fn` goes to those that it has now."""
    stock_exec, stock_shell = kind.subprocess_exec, kind.subprocess_shell

    async def subprocess_exec(
        self: Any, protocol_factory: _Factory, program: Any, *args: Any, **options: Any
    ) -> tuple[asyncio.SubprocessTransport, asyncio.SubprocessProtocol]:
        if options.get("preexec_fn") is not None:
            return await stock_exec(self, protocol_factory, program, *args, **options)
        _take_fixed(options, shell=False)
        protocol = protocol_factory()
        return await start(self, protocol, Request((program, *args), **options)), protocol

    async def subprocess_shell(
        self: Any, protocol_factory: _Factory, cmd: Any, **options: Any
    ) -> tuple[asyncio.SubprocessTransport, asyncio.SubprocessProtocol]:
        if options.get("preexec_fn") is not None:
            return await stock_shell(self, protocol_factory, cmd, **options)
        if not isinstance(cmd, (bytes, str)):
            raise ValueError("cmd must be a string")
        _take_fixed(options, shell=True)
        protocol = protocol_factory()
        return await start(self, protocol, Request(cmd, shell=True, **options)), protocol

    return subprocess_exec, subprocess_shell


def _take_fixed(options: dict[str, Any], *, shell: bool) -> None:
    """Removes the options that may have one value only."""
    take = options.pop
    take("preexec_fn", None)
    if take("universal_newlines", False):
        raise ValueError("universal_newlines must be False")
    if bool(take("shell", shell)) != shell:
        raise ValueError(f"shell must be {shell}")
    if take("bufsize", 0) != 0:
        raise ValueError("bufsize must be 0")
    if take("text", None):
        raise ValueError("text must be False")
    if take("encoding", None) is not None:
        raise ValueError("encoding must be None")
    if take("errors", None) is not None:
        raise ValueError("errors must be None")
    if take("startupinfo", None) is not None:
        raise ValueError("startupinfo is only supported on Windows platforms")
    if take("creationflags", 0) != 0:
        raise ValueError("creationflags is only supported on Windows platforms")
