"""`aiochild doctor`: what `features()` finds, and what each missing feature costs."""

from __future__ import annotations

import os
import platform
import textwrap
from argparse import Namespace

from .._kernel.sandbox import isolation
from .arguments import version
from .exits import features_or_fail
from .output import STDOUT, line, write

_BACKENDS = {
    "clone3": "children start without suspending the event loop",
    "clone": "clone3 is not in use, which costs nothing: clone does the same",
    "vfork": "the fallback for kernels and sandboxes without pidfds",
}
# By field of `Features`: what it gives, and what its absence costs.
_FEATURES = {
    "pidfd": (
        "waits and signals go through process descriptors",
        "Each child costs a thread, and Child.pidfd is None. If other code reaps our children, "
        "a signal could reach a recycled pid. Needs Linux 5.4, and a sandbox that allows pidfds.",
    ),
    "group_signal": (
        "a process group is signalled through a pidfd",
        "Groups are signalled by number, just after a check that the number is still ours. "
        "Needs Linux 6.9 and pidfds.",
    ),
    "exit_info": (
        "an exit status survives a reap by other code",
        "If other code reaps a child, or SIGCHLD is ignored, you get ExitStatusLost in place "
        "of its status. Needs Linux 6.15 and pidfds.",
    ),
    "close_range": (
        "a child closes unwanted descriptors in one call",
        "A spawn slows as more descriptors are open, and reserve_descriptors() cannot help. "
        "Needs Linux 5.9, and a sandbox that allows close_range.",
    ),
    "parent_death_signal": (
        "a child dies if its parent is killed",
        'If the parent is killed, a child lives on, unless it has contain="tree". '
        "Needs a sandbox that allows PR_SET_PDEATHSIG.",
    ),
    "tether": (
        "a child's whole group dies if its parent is killed",
        "A helper process watches every child instead, so a spawn can take twice as long. "
        "Needs a kernel or sandbox whose pipes signal their owner when they close.",
    ),
    "tree": (
        'contain="tree" stops every descendant',
        'contain="tree" and `aiochild run` fail to start, and `aiochild batch` stops only each '
        "job's process group. Needs PR_SET_CHILD_SUBREAPER, and /proc for this PID namespace.",
    ),
    "sandbox": (
        "sandbox= confines writing, reading and the network",
        "A command with a sandbox fails to start. Needs Linux 5.13 with Landlock turned on, "
        "seccomp filters, and x86-64 or aarch64.",
    ),
}
_ISOLATIONS = {
    "namespaces": "the kernel alone enforces a sandbox, and every field of it works",
    "supervisor": "a supervisor process makes the calls that Landlock cannot judge. "
    "Every field of a sandbox works but private",
    "strict": "the calls that Landlock cannot judge are refused. Nothing more gets out, but "
    "fewer programs work, and some fields of a sandbox are refused",
    None: "there is no sandbox here",
}
_WIDTH = 100


def main(flags: Namespace) -> int:
    found = features_or_fail()
    python = f"Python {platform.python_version()}"
    lines = [f"aiochild {version()}, {python}, Linux {platform.release()} {platform.machine()}", ""]
    forced = "set by AIOCHILD_BACKEND; " if os.environ.get("AIOCHILD_BACKEND") else ""
    lines += _row("backend", found.backend, forced + _BACKENDS[found.backend])
    for name, (gain, cost) in _FEATURES.items():
        lines += _row(name, "yes", gain) if getattr(found, name) else _row(name, "no", cost)
    lines += _row("isolation", found.isolation or "none", _ISOLATIONS[found.isolation])
    if found.isolation is not None:
        for better, obstacle in isolation.obstacles().items():
            lines += _row("", "", f"not {better}, because {obstacle}")
    write(STDOUT, b"".join(map(line, lines)))
    return 0


def _row(name: str, value: str, text: str) -> list[str]:
    head = f"{name:<21}{value:<12}"
    return textwrap.wrap(text, _WIDTH, initial_indent=head, subsequent_indent=" " * len(head))
