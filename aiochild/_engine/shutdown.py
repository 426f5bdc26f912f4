"""How a call that is on its way out ends its children."""

from __future__ import annotations

from collections.abc import Sequence

from .._loops.monitor import Monitor, Task, can_await
from .lifecycle import Lifecycle

LAST_CALL = 0.05  # for output that was read, once the children are gone and the time is up


async def shut_down(lifecycles: Sequence[Lifecycle], cause: BaseException | None = None) -> None:
    """Stops what still runs and releases it, whatever cancellations arrive meanwhile.

    They share one monitor. `cause` is the exception that is on its way out. Without one,
    an error that the monitor still holds is raised.
    """
    if not (lifecycles := [each for each in lifecycles if each.is_ours]):
        return
    monitor = lifecycles[0].monitor
    try:
        if can_await(cause):
            await _stop_and_wait(monitor, lifecycles)
    except BaseException as error:
        cause = error
        raise
    finally:
        for lifecycle in lifecycles:  # A KeyboardInterrupt or GeneratorExit skips to SIGKILL.
            if not lifecycle.is_over and lifecycle.drop():
                lifecycle.advance()
            lifecycle.release()
            lifecycle.warn_if_abandoned()
        await outwait(monitor, [task for each in lifecycles for task in each.stdio.tasks()], cause)
        if cause is not None:
            monitor.error = cause = None
    monitor.raise_any_error()


async def _stop_and_wait(monitor: Monitor, lifecycles: Sequence[Lifecycle]) -> None:
    for lifecycle in lifecycles:
        lifecycle.stop(why="request")
    outputs = [output for each in lifecycles for output in each.stdio.outputs]
    for lifecycle in lifecycles:
        if not lifecycle.is_over:
            lifecycle.stdio.close_stdin()  # after the signal, or a cut input could pass for whole
            for output in lifecycle.stdio.outputs:
                output.hurry()
    await monitor.until_shielded(lambda: all(each.is_over for each in lifecycles))
    for output in outputs:
        if output.targets:
            output.cut_off()
    await monitor.until_shielded(lambda: not any(each.is_busy() for each in outputs), LAST_CALL)


async def outwait(monitor: Monitor, tasks: Sequence[Task], cause: BaseException | None) -> None:
    """No task of a call's runs on after it."""
    for task in tasks:
        task.cancel()
    if tasks and can_await(cause):
        await monitor.until_shielded(lambda: all(task.done for task in tasks))
