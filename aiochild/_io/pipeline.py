"""The routes of a pipeline's stages, with the pipes between them."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

from .._kernel import fds
from .pipes import Pipe
from .routes import NAMES, STDOUT, Route, Routes, as_tee, is_seen


def stage_routes(routes: Routes, count: int, for_any_user: bool) -> Generator[Routes, None, None]:
    """Gives each stage's routes. Ask for the next once a stage is launched, and close it last."""
    if count == 1:
        yield routes
        return
    for name, route in zip(NAMES[1:], routes[1:], strict=False):
        if isinstance(route, Pipe):  # Refuse it now, before the first stage starts.
            route.check_lendable(name)
    routes = routes.shared()
    with ExitStack() as held:

        def pipe() -> tuple[fds.Fd, fds.Fd]:
            ends = fds.with_room(fds.pipe, for_any_user)
            return held.enter_context(ends[0]), held.enter_context(ends[1])

        # As in `(a | b) 2>&1`: stderr goes to the last stdout, never into a stage's input.
        is_joined = routes.stderr == STDOUT
        if is_joined and is_seen(routes.stdout):
            joined = pipe()
            last = as_tee(1, routes.stdout)._replace(pipe=joined)
            routes = routes._replace(stdout=last, stderr=joined[1].number)
        elif is_joined:
            routes = routes._replace(stderr=1 if routes.stdout is None else routes.stdout)
        # The first stage borrows another child's stream for all, and the rest get this copy.
        lent = routes.stderr
        copy = held.enter_context(lent.fd.dup()).number if isinstance(lent, Pipe) else None

        source: Route = routes.stdin
        previous: fds.Fd | None = None
        for position in range(count):
            stage = routes._replace(stdin=source)
            if position:
                stage = stage._replace(objects=(), stderr=lent if copy is None else copy)
            if position == count - 1:
                if routes.stdout is lent and copy is not None:
                    stage = stage._replace(stdout=copy)
                yield stage._replace(stderr=STDOUT) if is_joined else stage
                return
            following, into = pipe()
            yield stage._replace(stdout=into.number)
            into.close()
            if previous is not None:
                previous.close()
            source, previous = following.number, following
