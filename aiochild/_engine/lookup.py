"""Asks the name service in a thread, since it may be a network away."""

from __future__ import annotations

import errno
import threading
from collections.abc import Callable
from typing import TypeVar

from .._kernel import identity
from .._kernel.failure import start_error
from .._loops.monitor import Monitor
from .._loops.reactor import Reactor
from .._model.command import Command

T = TypeVar("T")

_JOIN_PATIENCE = 0.02  # enough for a thread that is ending; one that hangs is left behind


async def identity_of(loop: Reactor, command: Command, timeout: float | None) -> identity.Identity:
    if not identity.needs_lookup(command):
        return identity.resolve(command)
    who = str(command.group if command.user is None else command.user)
    return await look_up(loop, lambda: identity.resolve(command), "the user or group", who, timeout)


async def look_up(
    loop: Reactor, ask: Callable[[], T], what: str, name: str, timeout: float | None
) -> T:
    if loop.may_block:
        return ask()
    answers: list[T | Exception] = []
    monitor = Monitor(loop)

    def work() -> None:
        try:
            answers.append(ask())
        except Exception as error:
            answers.append(error)
        loop.call_from_anywhere(monitor.notify)

    thread = threading.Thread(target=work, name="aiochild-lookup", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise start_error(errno.EAGAIN, f"cannot look up {what}", name) from None
    try:
        await loop.checkpoint()
        await monitor.until_within(lambda: answers, timeout)
    finally:
        thread.join(_JOIN_PATIENCE)
    if not answers:
        raise start_error(errno.ETIMEDOUT, f"cannot look up {what}", name)
    if isinstance(answer := answers.pop(), Exception):
        raise answer
    return answer
