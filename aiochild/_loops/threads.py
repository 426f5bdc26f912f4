"""Runs a function that may block for long, such as a question to the name service, in a thread."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from .._kernel import fds
from .reactor import Reactor
from .scope import Scope

T = TypeVar("T")

_JOIN_TIME = 0.02  # enough for a thread that is ending


async def in_thread(
    loop: Reactor, function: Callable[[], T], timeout: float | None, *, daemon: bool = True
) -> T:
    """Returns or raises what `function` does, while the loop runs on.

    Raises `TimeoutError` after `timeout`, and `BlockingIOError` if no thread can be made. Nothing
    can stop a thread, so after a timeout or a cancellation it is left to end by itself.
    """
    values: list[T] = []
    errors: list[Exception] = []
    # The thread closes one end when it is done, which wakes any kind of loop.
    done, held = fds.with_room(fds.pipe, False)

    def work() -> None:
        with held:
            try:
                values.append(function())
            except Exception as error:
                errors.append(error)

    thread = threading.Thread(target=work, name="aiochild", daemon=daemon)
    with done, held:
        try:
            thread.start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
        try:
            await Scope(loop).until_ready(done.number, timeout=timeout)
        finally:
            if values or errors:  # Otherwise the wait would only hold up the loop.
                thread.join(_JOIN_TIME)
    if errors:
        raise errors.pop()
    if not values:
        raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
    return values[0]
