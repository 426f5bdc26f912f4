"""What every way of starting a plan has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod

from .._model.command import Command
from .plan import Plan
from .process import Process

# The engine carries these out, whoever starts the child.
ENGINE_OPTIONS = frozenset({"contain", "stop_signal", "grace", "linger", "ok_codes"})


class Launcher(ABC):
    """Declares the options of `Command` that it carries out, and refuses the rest."""

    name: str
    options: frozenset[str]

    @classmethod
    def check(cls, command: Command) -> None:
        for option in command._options:
            if option not in cls.options:
                raise cls.refusal(option)

    @classmethod
    def refusal(cls, option: str) -> Exception:
        return TypeError(f"{cls.name} has no option {option!r}")

    @abstractmethod
    def launch(self, plan: Plan) -> Process:
        """Runs with `fds.lock` held, so it does not wait for the child to start."""
