"""How a call that is on its way out ends its children."""

from __future__ import annotations

from collections.abc import Sequence

from .._loops.scope import Scope, can_await
from .start import Started

LAST_CALL = 0.05  # for output that was read, once the children are gone and the time is up


async def shut_down(
    scope: Scope, children: Sequence[Started], cause: BaseException | None = None
) -> None:
    """Stops what still runs, releases it and closes the scope, whatever cancellations arrive.

    `cause` is the exception that is on its way out. Without one, the scope's error is raised.
    """
    if not all(lifecycle.is_ours for lifecycle, _ in children):
        return
    try:
        if can_await(cause):
            await _stop_and_wait(scope, children)
    except BaseException as error:
        cause = error
        raise
    finally:
        for lifecycle, _ in children:  # A KeyboardInterrupt or GeneratorExit skips to SIGKILL.
            if not lifecycle.is_over and lifecycle.drop():
                lifecycle.advance()
            lifecycle.release()
            lifecycle.warn_if_abandoned()
        try:
            await scope.aclose(cause)
        finally:
            del cause  # It would make a cycle with its own traceback.


async def _stop_and_wait(scope: Scope, children: Sequence[Started]) -> None:
    running = [each for each in children if not each.lifecycle.is_over]
    for lifecycle, _ in running:
        lifecycle.stop()
    for _, stdio in running:
        stdio.close_stdin()  # after the signal, or a cut input could pass for a whole one
        for output in stdio.outputs:
            output.drain()
    if running:
        await scope.until_shielded(lambda: all(each.lifecycle.is_over for each in running))
    if outputs := [output for _, stdio in children for output in stdio.outputs if output.sinks]:
        for output in outputs:
            if output.targets:
                output.take_rest()
        await scope.until_shielded(lambda: not any(each.is_busy() for each in outputs), LAST_CALL)


async def until_started(scope: Scope, child: Started, timeout: float | None = None) -> bool:
    """Waits for the exec. If that fails or the wait is cut short, nothing is left of the child.

    Returns False, and leaves the child as it is, after `timeout`.
    """
    lifecycle = child.lifecycle
    try:
        is_on_time = await scope.until(lifecycle.has_settled, timeout)
        if lifecycle.start_error is not None:
            raise lifecycle.start_error
    except BaseException as error:
        await shut_down(scope, [child], error)
        raise
    return is_on_time
