"""The progress bar. This is the only module that imports rich.

rich only renders it. Its live display would hide the cursor, which Ctrl-Z or SIGKILL would
leave hidden, and would reformat the output of jobs.
"""

from __future__ import annotations

import os
import sys
from datetime import timedelta

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.text import Text

from .output import STDERR

_WIDEST = 40


class Bar:
    def __init__(self, total: int) -> None:
        self._total = total
        self._console = Console(stderr=True)

    def render(self, done: int, failed: int, elapsed: float) -> bytes:
        """One line, too short to wrap."""
        console = self._console
        console.width = width = max((os.get_terminal_size(STDERR).columns or 80) - 1, 1)
        label = Text(f" {done}/{self._total} {timedelta(seconds=int(elapsed))}")
        if failed:
            label.append(f" {failed} failed", style="red")
        label.truncate(width)
        with console.capture() as capture:
            if (room := min(width - len(label), _WIDEST)) > 0:
                console.print(ProgressBar(self._total, done, width=room), end="")
            console.print(label, end="")
        return capture.get().encode(sys.getfilesystemencoding(), "replace")
