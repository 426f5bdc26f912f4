"""`supervise`: a child that is restarted when it dies."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Unpack

from .._engine.settings import CHECKS, LineOptions, Settings, StreamOptions
from .._io.routes import DEVNULL, INHERIT, STDOUT, Routes, as_relay, check_routes
from .._model import checks
from .._model.command import CommandLike, as_command
from .._model.options import CommandOptions
from .._model.result import Result
from .child import Child
from .readiness import Polled, Readiness
from .service import Budget, Orders, Service

_SETTINGS = {name: CHECKS[name] for name in ("text", "encoding", *LineOptions.__annotations__)}


class ServiceOptions(LineOptions, StreamOptions, CommandOptions, total=False):
    text: bool
    encoding: str | None


def supervise(
    command: CommandLike,
    *,
    ready: Readiness | Callable[[Child], Awaitable[object] | bool] | None = None,
    ready_timeout: float | None = 30,
    restart: Literal["on-failure", "always", "never"] = "on-failure",
    max_restarts: int = 5,
    within: float = 60,
    backoff: tuple[float, float] = (0.1, 30),
    on_exit: Callable[[Result[Any]], object] | None = None,
    **options: Unpack[ServiceOptions],
) -> Service:
    """Keeps a child running for the length of an `async with` block, entered once it is ready."""
    if ready is not None and not isinstance(ready, Readiness):
        ready = Polled(checks.function("ready", ready))
    rest: dict[str, Any] = dict(options)
    settings = Settings(rest, _SETTINGS)
    routes = _take_routes(rest, settings, ready is not None and ready.needs_output)
    return Service(
        Orders(
            as_command(command, rest),
            routes,
            settings,
            ready,
            checks.optional_seconds("ready_timeout", ready_timeout),
            checks.choice("restart", restart, "on-failure", "always", "never"),
            checks.function("on_exit", on_exit),
        ),
        Budget(max_restarts, within, backoff),
    )


def _take_routes(options: dict[str, Any], settings: Settings, is_searched: bool) -> Routes:
    """A stream that is left unset is ours, unless it has a callback."""
    pty = options.pop("pty", False)
    stdout = options.pop("stdout", [DEVNULL] if settings.on_stdout else INHERIT)
    stderr = options.pop("stderr", [DEVNULL] if settings.on_stderr and not pty else INHERIT)
    routes = check_routes(options.pop("stdin", DEVNULL), stdout, stderr, pty)
    if is_searched or settings.on_stdout:
        routes = routes._replace(stdout=as_relay(1, routes.stdout))
    if (is_searched or settings.on_stderr) and routes.stderr != STDOUT:
        routes = routes._replace(stderr=as_relay(2, routes.stderr))
    settings.check_outputs(routes)
    return routes._replace(encoding=settings.encoding, errors=settings.errors)
