"""`supervise`: a child that is restarted when it dies."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any, Literal, Self, Unpack

from .._engine.readiness import Readiness, WhenFunctionSays
from .._engine.service import Budget, Orders, Supervision
from .._engine.settings import CHECKS, LineOptions, Settings, StreamOptions
from .._io.routes import DEVNULL, INHERIT, STDOUT, Routes, as_tee, check_routes
from .._loops.current import current_loop
from .._loops.interface import uninterrupted
from .._model import checks
from .._model.command import CommandLike, as_command
from .._model.options import CommandOptions
from .._model.result import Result
from .._model.status import ExitStatus
from .child import Child, supervised_child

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
    """Keeps a child running for the length of an `async with` block, entered once it is ready.

    Leaving the block stops the child. Its own process gets `stop_signal` first, so that it can
    wait for its workers. They get the signal when it exits, or at half of `grace`.

    Args:
        command: A `Command`, or a list of arguments.
        ready: `when_output(...)`, `when_listening(...)`, or a function of the `Child` that is asked
            until it returns true.
        ready_timeout: The seconds from a start to being ready.
        restart: When a child that has ended is started again.
        max_restarts, within: More restarts than that in so many seconds end the supervision.
        backoff: The first delay before a restart, and the longest. It doubles in between.
        on_exit: Called with the `Result` of each child.
        options: Those of `spawn`, and of `run` these: `on_stdout`, `on_stderr`, `line_ends`,
            `text`, `encoding` and `errors`, which is "replace" by default.

    Raises:
        OSError: The first child could not start.
        ChildFailed, ChildTimeout: It died, or took too long, before it was ready.
        RestartLimitExceeded: On leaving, if `Service.wait` has not raised it.

    Example:
        async with supervise(["redis-server"], ready=when_listening(6379)) as service:
            await use_the_database()
    """
    if ready is not None and not isinstance(ready, Readiness):
        ready = WhenFunctionSays(checks.function("ready", ready))
    # One stray byte must not bring a service down, as a surrogate would in `print`.
    rest: dict[str, Any] = {"errors": "replace", **options}
    settings = Settings(rest, _SETTINGS)
    routes = _take_routes(rest, settings, ready is not None and ready.needs_output)
    orders = Orders(
        as_command(command, rest),
        routes.shared(),
        settings,
        ready,
        checks.optional_seconds("ready_timeout", ready_timeout),
        checks.choice("restart", restart, "on-failure", "always", "never"),
        checks.function("on_exit", on_exit),
    )
    return Service(orders, Budget(max_restarts, within, backoff))


def _take_routes(options: dict[str, Any], settings: Settings, is_searched: bool) -> Routes:
    """A stream that is left unset is inherited, unless it has a callback."""
    pty = options.pop("pty", False)
    hears_stdout, hears_stderr = settings.on_stdout is not None, settings.on_stderr is not None
    stdout = options.pop("stdout", [DEVNULL] if hears_stdout else INHERIT)
    stderr = options.pop("stderr", [DEVNULL] if hears_stderr and not pty else INHERIT)
    routes = check_routes(options.pop("stdin", DEVNULL), stdout, stderr, pty)
    if is_searched or hears_stdout:
        routes = routes._replace(stdout=as_tee(1, routes.stdout))
    if (is_searched or hears_stderr) and routes.stderr != STDOUT:
        routes = routes._replace(stderr=as_tee(2, routes.stderr))
    settings.check_outputs(routes)
    return routes._replace(encoding=settings.encoding, errors=settings.errors)


class Service:
    """What `supervise` gives. Its methods may also be called from the service's own callbacks.

    Example:
        async with supervise(["my-server"]) as service:
            await service.restart()
            print(service.child.pid, service.restarts)
    """

    def __init__(self, orders: Orders, budget: Budget) -> None:
        self._orders = orders
        self._budget = budget
        self._supervision: Supervision[Child] | None = None

    def _entered(self) -> Supervision[Child]:
        if self._supervision is None:
            raise RuntimeError("use the service inside its `async with` block")
        return self._supervision

    @property
    def child(self) -> Child:
        """The latest child."""
        return self._entered().child

    @property
    def restarts(self) -> int:
        """How many children came before the latest."""
        return 0 if self._supervision is None else max(0, self._supervision.starts - 1)

    async def wait(self) -> ExitStatus:
        """Returns the last child's status, once no restart will follow.

        Raises `RestartLimitExceeded` if it died too often, or what one of your callbacks raised.
        """
        await self._entered().wait()
        return await self.child.wait()

    @uninterrupted
    async def restart(self) -> None:
        """Stops the child, and returns when a new one is ready. `max_restarts` does not count it.

        If the new child fails, this raises what entering the block would have.
        """
        await self._entered().restart()

    @uninterrupted
    async def __aenter__(self) -> Self:
        if self._supervision is not None:
            raise RuntimeError("a supervise() can be entered only once")
        self._supervision = Supervision(
            current_loop(), self._orders, self._budget, supervised_child
        )
        await self._supervision.enter()
        return self

    @uninterrupted
    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._entered().leave(error)
