"""From a plan to a process: who starts the child, and whether it has a keeper.

The engine calls `check` before it opens anything. Once the plan has its identity, containment
and streams, it calls `prepare`, and then the launcher's `launch` with `fds.lock` held.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator

from .._model.command import Command, given_options
from . import features, identity, keeper, limits, sandbox, spawn
from .plan import STEPS, Plan
from .process import Process

# The engine carries these out, whoever starts the child.
ENGINE_OPTIONS = frozenset({"contain", "stop_signal", "grace", "linger", "ok_codes"})


class Launcher(ABC):
    """A way to start a plan. It declares what it carries out, and refuses the rest by name.

    `options` has the options of `Command`, and each field of `Limits` and `Sandbox` as
    "limits.memory" or "sandbox.write".
    """

    name: str
    options: frozenset[str]
    execs = True  # as `Plan.execs`

    @classmethod
    def check(cls, command: Command) -> None:
        """Raises if the command has an option or a field that this launcher does not declare."""
        for option in _options_in(command):
            if option not in cls.options:
                raise cls.refusal(option)

    @classmethod
    def refusal(cls, option: str) -> Exception:
        return TypeError(f"{cls.name} has no option {option!r}")

    @abstractmethod
    def launch(self, plan: Plan) -> Process:
        """Runs with `fds.lock` held, so it does not wait for the child to start."""


def _options_in(command: Command) -> Iterator[str]:
    for option, value in given_options(command).items():
        yield option
        if option in ("limits", "sandbox"):
            default = type(value)()
            for field in dataclasses.fields(value):
                if getattr(value, field.name) != getattr(default, field.name):
                    yield f"{option}.{field.name}"


class LocalLauncher(Launcher):
    """Starts a child of this very process, under a keeper if the plan needs one."""

    name = "a child process"
    options = ENGINE_OPTIONS.union(STEPS, identity.OPTIONS, limits.OPTIONS, sandbox.OPTIONS)

    def launch(self, plan: Plan) -> Process:
        return keeper.start(plan) if plan.keeper_reason else spawn.start(plan)


LOCAL = LocalLauncher()


def check(command: Command, launcher: Launcher = LOCAL) -> None:
    """Raises if the launcher or this machine cannot give the command what it asks for."""
    launcher.check(command)
    if command.limits is not None:
        limits.check(command)
    if command.sandbox is not None:
        sandbox.check(command)


def prepare(plan: Plan) -> None:
    """Adds the keeper, the limits and the sandbox. It touches files: do not hold `fds.lock`."""
    if plan.shares_our_session and features.has_keeper():
        plan.need_keeper("contain='auto'")
    elif plan.shares_our_session:
        plan.contain_as(plan.contain, new_group=False)  # the group or the process, and no more
    if plan.command.limits is not None:
        limits.add_to(plan, plan.command.limits)
    if plan.command.sandbox is not None:
        sandbox.add_to(plan, plan.command.sandbox)
