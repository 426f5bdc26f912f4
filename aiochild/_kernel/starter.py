"""The two launchers of a shell session: of its starter, and of each line through that starter.

native/api/session.h says what the starter is sent.
"""

from __future__ import annotations

import dataclasses
import errno
import fcntl
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .._model import checks
from .._model.command import Command
from .._model.status import ExitStatus
from . import fds, keeper, limits, procfs, sockets
from .launch import ENGINE_OPTIONS, Launcher, LocalLauncher
from .native import KEEPER_PATH, lib, unpack
from .plan import Move, Plan, Report
from .process import Process, at_least
from .remote import open_pipes
from .sandbox import resolution, rules
from .sandbox.policy import Gap, Policy

# A line's side channels. The last two are in `Starter.side_folder`.
SCRIPT_NUMBER = 3
SAVER_NUMBER: int = lib.AC_SAVER_NUMBER
STATE_NUMBER: int = lib.AC_STATE_NUMBER

HELPER_LEVELS = 3  # the starter, a line's guard, and that line's keeper
_SEALS = 0xF  # against every change to a file, and to its seals
_ADD_SEALS = 1033  # F_ADD_SEALS, which some builds of Python lack


class Starter(LocalLauncher):
    """Starts a starter in place of the plan's program, and is then the way to reach it."""

    name = "a shell session"
    options = LocalLauncher.options - {"pass_fds", "die_with_parent"}

    process: keeper.KeptProcess
    variables: Mapping[str, str]  # its environment, with what the sandbox has set
    policy_without_proc: Policy | None = None  # if its sandbox does not let lines read /proc
    reviews_asked = reviews_answered = 0
    _socket: fds.Fd | None = None
    _is_another_user = False
    _largest_rss = 0

    def admit(self, command: Command) -> Command:
        """Returns the command with what the lines' keepers need, since they are in its sandbox.

        Raises if they could not find and signal their processes there.
        """
        if (sandbox := command.sandbox) is None:
            return command
        policy = resolution.resolve(sandbox, os.fsencode(command.cwd or b""))
        if Gap.SIGNALS in policy.refused:
            why = "that needs Linux 6.12, or an isolation with a supervisor"
            raise OSError(errno.ENOTSUP, f"a shell session must signal within its sandbox: {why}")
        if policy.may_read(b"/proc"):
            return command
        need = "a shell session finds each line's processes in /proc"
        if sandbox.read is None or b"/proc" in policy.hide:
            raise ValueError(f"{need}: take it out of sandbox.hide")
        if Gap.EXCEPTIONS in policy.supervised:  # The supervisor then allows no second ruleset.
            why = "with these paths of read_only or hide within write, add it to sandbox.read"
            raise OSError(errno.ENOTSUP, f"{need}: {why}")
        self.policy_without_proc = policy
        return command.replace(sandbox=dataclasses.replace(sandbox, read=(*sandbox.read, "/proc")))

    @property
    def side_folder(self) -> str:
        """In bash's words. With a ruleset of its own, a line may not open its keeper's files."""
        return "/proc/$PPID/fd" if self.policy_without_proc is None else "/proc/self/fd"

    def launch(self, plan: Plan) -> Process:
        self.close()  # of an attempt that ran short of descriptors
        self._socket, theirs = fds.socket_pair()
        # A copy, since the sandbox may hide the file, and another user may not reach it.
        with theirs, _sealed_file("aiochild-keeper", Path(KEEPER_PATH).read_bytes()) as program:
            plan = plan.copy()
            plan.command = Command(["aiochild-keeper", "starter"], limits=plan.command.limits)
            plan.program = b"/proc/self/fd/%d" % lib.AC_STARTER_PROGRAM
            plan.move(theirs.number, lib.AC_STARTER_SOCKET)
            plan.move(program.number, lib.AC_STARTER_PROGRAM)
            plan.listeners += ((lib.AC_REVIEWED, self._count_answer),)
            plan.explainers = (_explain_starter, *plan.explainers)
            self.process = keeper.start(plan)
        self.variables = plan.environment.variables
        self._is_another_user = plan.uid is not None
        return self.process

    @property
    def is_listening(self) -> bool:
        socket = self._socket
        return socket is not None and socket.number >= 0 and not fds.has_hung_up(socket.number)

    def send(self, plan: Plan, channel: fds.Fd) -> None:
        """Has a keeper carry the plan out, and answer on `channel`. It needs `fds.lock`."""
        plan.moves = (Move(channel.number, lib.AC_CHANNEL), *plan.moves)
        plan.flags = plan.flags & ~lib.AC_CONFIRM | lib.AC_KEPT
        with suppress(BlockingIOError):  # The requests that wait there will do as well.
            self.process.containment.request(lib.AC_REQUEST_NEW_LINE)
        with _sealed_file("aiochild-plan", plan.encode()) as file:
            self._send([file.number, *(source for source in plan.sources() if source >= 0)])

    def probe(self) -> fds.Fd:
        """A socket that ends once the starter has shown life, or else `is_listening` is False."""
        ours, theirs = fds.with_room(fds.socket_pair)
        with theirs:
            self._send([theirs.number])
        return ours

    def _send(self, attached: Sequence[int]) -> None:
        if self._socket is not None and self._socket.number >= 0:
            with suppress(ConnectionError):  # It is as if the starter had died a moment later.
                sockets.send(self._socket.number, b"\0", attached)
        self.wake()

    def wake(self) -> None:
        """Continues the starter and the lines' keepers, in case a line has stopped them."""
        with suppress(BlockingIOError):
            self.process.signal_leader(signal.SIGCONT)

    def share(self, pipe: fds.Fd) -> None:
        """Lets the session's user open one of our pipes again, as /dev/stdout for example."""
        if self._is_another_user:
            os.fchmod(pipe.number, 0o666)

    def note_peak(self, max_rss: int) -> None:
        """A line's peak between two samples shows only to the keeper that reaped it."""
        self._largest_rss = max(self._largest_rss, max_rss)

    def ask_for_review(self) -> None:
        """Has the session's keeper judge the limits now, unless an answer is still to come.

        By the time of the answer, `process` has the verdict and all earlier denials.
        """
        if self.reviews_asked == self.reviews_answered:
            peak_kib = min(self._largest_rss >> 10, checks.INT_MAX)
            with fds.lock, suppress(BlockingIOError):
                self.process.containment.request(lib.AC_REQUEST_REVIEW, peak_kib)
                self.reviews_asked += 1

    def _count_answer(self, process: Process, packet: bytes, attached: fds.Fd | None) -> None:
        self.reviews_answered += 1

    def close(self) -> None:
        """The starter exits once all its lines have."""
        if self._socket is not None:
            self._socket.close()


class LineLauncher(Launcher):
    """Has the starter run `shell`, with the plan's streams and limits.

    `shell` gives the program, its arguments and its whole environment. The program can read
    `script` as SCRIPT_NUMBER, and `saver` as SAVER_NUMBER. What it writes to STATE_NUMBER comes out
    of `LineProcess.state_pipe`.
    """

    name = "a line of a shell session"
    options = (ENGINE_OPTIONS | limits.OPTIONS | {"rlimits"}) - {"limits.cgroup"}

    def __init__(self, starter: Starter, shell: Command, script: bytes, saver: bytes) -> None:
        self._starter = starter
        self._shell = Plan(shell, sets_pwd=False)
        self._scripts = script, saver

    def launch(self, plan: Plan) -> LineProcess:
        shell = self._shell
        plan = plan.copy()
        plan.command = shell.command.replace(limits=plan.command.limits)
        plan.program, plan.environment = shell.program, shell.environment
        plan.records += shell.records
        plan.explainers += (_explain_shell,)
        targets = SCRIPT_NUMBER, lib.AC_FD_SAVER, lib.AC_FD_STATE
        if (policy := self._starter.policy_without_proc) is not None:
            rules.withhold_proc(plan, policy)
            targets = SCRIPT_NUMBER, SAVER_NUMBER, STATE_NUMBER
        with ExitStack() as theirs, ExitStack() as ours:
            channel, keepers_end = fds.socket_pair()
            ours.enter_context(channel)
            theirs.enter_context(keepers_end)
            state, shells_end = fds.pipe(False)
            ours.enter_context(state)
            theirs.enter_context(shells_end)
            os.set_blocking(state.number, False)
            pipes, childs_ends = open_pipes(plan)
            for pipe in filter(None, pipes):
                ours.enter_context(pipe)
            for pipe in childs_ends:
                theirs.enter_context(pipe)
            for pipe in (shells_end, *childs_ends):
                self._starter.share(pipe)
            files = [theirs.enter_context(_sealed_file("line", each)) for each in self._scripts]
            for source, target in zip((*files, shells_end), targets, strict=True):
                plan.move(source.number, target)
            self._starter.send(plan, keepers_end)
            process = LineProcess(plan, channel, self._starter.wake, state)
            process.pipes = pipes
            ours.pop_all()
        return process


class LineProcess(keeper.UnderKeeper):
    """A line's shell. Its keeper is inside the sandbox, so what that says is only a claim.

    Nothing here signals a pid or takes a pidfd on its word.
    """

    is_leaving = False  # Clearing it withdraws a `leave` that has yet to be answered.
    left_running: tuple[tuple[int, str], ...] = ()  # each pid and name, after a `leave`
    remains: fds.Fd | None = None  # their keeper's channel. Closing it kills them.

    def __init__(
        self, plan: Plan, channel: fds.Fd, wake: Callable[[], object], state: fds.Fd
    ) -> None:
        super().__init__(plan, channel, wake, wants_pidfd=False)
        self.state_pipe = state
        self.was_lost = False  # Its keeper was killed, and so was the line.

    def leave(self) -> None:
        """Once the shell has exited: lets this process end, while what the shell left runs on.

        The keeper first judges the line's limits. If one is passed, it kills the rest instead.
        """
        with fds.lock:
            self.is_leaving = True
            self.containment.request(lib.AC_REQUEST_REVIEW)

    def _receive(self, packet: bytes, attached: fds.Fd | None) -> None:
        super()._receive(packet, attached)
        is_answer = unpack("ac_message", packet).kind == lib.AC_REVIEWED
        if is_answer and self.is_leaving and self.breach is None and self.usage is not None:
            tree = self.containment
            self.usage = at_least(self.usage, self._seen)
            self.left_running = tuple([(pid, procfs.name(pid)) for pid in tree.members()])
            self.remains, tree.is_listening = tree.channel, False

    def _lose_parent(self) -> None:
        """The shell has died of that, since it is tied to its keeper."""
        super()._lose_parent()
        self.loss, self.was_lost = None, True
        if self.status is None:
            self.status = ExitStatus(-signal.SIGKILL)

    def close(self) -> None:
        if self.remains is self.containment.channel:
            self.remains = self.remains.moved()
        super().close()


def _sealed_file(name: str, content: bytes) -> fds.Fd:
    """A file in memory that nobody can change. It needs `fds.lock`."""
    with fds.opening():
        file = fds.Fd(lib.ac_memory_file(name.encode()))
    try:
        with open(file.number, "wb", closefd=False) as writer:
            writer.write(content)
            writer.seek(0)
        fcntl.fcntl(file.number, _ADD_SEALS, _SEALS)
    except BaseException:
        file.close()
        raise
    return file


def _explain_starter(report: Report, plan: Plan) -> tuple[str, str] | None:
    if report.step != lib.AC_STEP_EXEC:
        return None
    return "cannot execute a shell session's starter from a memfd", KEEPER_PATH


def _explain_shell(report: Report, plan: Plan) -> tuple[str, bytes] | None:
    if report.step in (lib.AC_STEP_LANDLOCK, lib.AC_STEP_RULE, lib.AC_STEP_PRIVILEGES):
        return "cannot keep /proc from a line of the sandboxed session", plan.program
    if (report.step, report.error) != (lib.AC_STEP_EXEC, errno.ENOENT):
        return None
    return "a shell session needs bash: put it in PATH, or name it as executable", plan.program
