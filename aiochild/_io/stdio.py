"""Our side of one child's standard streams: wiring them into a plan, and closing them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._kernel import fds
from .._kernel.plan import Plan
from .._loops.scope import Scope
from .delivery import FunctionSink, ObjectSink
from .feed import Feeder, ServiceOutput, blocks_of
from .files import FileSink
from .host_terminal import HostTerminal
from .lines import Cutter
from .output import Output
from .pipes import Input, Pipe
from .routes import DEVNULL, NAMES, PIPE, STDOUT, Fed, File, Routes, Tee, is_captured
from .sink import Sink
from .terminal import Terminal, TerminalInput, TerminalOutput


class Stdio:
    """Call `wire`, launch the plan, and then call `connect`. Call `close` whatever fails."""

    def __init__(self, scope: Scope, routes: Routes) -> None:
        self._scope = scope
        has_tee = isinstance(routes.stdout, Tee) or isinstance(routes.stderr, Tee)
        # Both streams may then open one file, each for itself.
        self.routes = routes.shared() if has_tee else routes
        self.stdin: Input | None = None
        self.stdout: Output | None = None
        self.stderr: Output | None = None
        self.outputs: list[Output] = []  # those two, where they exist
        self.feeder: Feeder | None = None
        self.terminal: Terminal | None = None
        self._host_terminal: HostTerminal | None = None
        self._borrowed: list[tuple[Pipe, fds.Fd]] = []  # other children's streams
        self._service: ServiceOutput | None = None  # if that is the stdin
        self._targets: list[tuple[int, Sink]] = []  # each with its stream's number

    @property
    def has_own_input(self) -> bool:
        """Whether we copy the `stdin` option to the pipe, which is then not the caller's."""
        return self._service is not None or isinstance(self.routes.stdin, Fed)

    def is_truncated(self) -> bool:
        has_cut_input = self._service is not None and self._service.has_gap
        return has_cut_input or any(map(Output.is_truncated, self.outputs))

    # ---- The start

    def wire(self, plan: Plan) -> None:
        routes = self.routes
        for number, route in enumerate((routes.stdin, routes.stdout, routes.stderr)):
            if isinstance(route, Tee):
                self._wire_tee(route, number, plan)
            elif route is None or routes.pty is not None:
                continue
            elif route == PIPE or isinstance(route, Fed):
                plan.pipe(number)
            elif route == DEVNULL:
                plan.open(b"/dev/null", number, os.O_RDWR)
            elif route == STDOUT and routes.stdout is None:
                plan.move(1, 2)
            elif route == STDOUT:
                plan.join_stderr_to_stdout()
            elif isinstance(route, int):
                fds.require_open(NAMES[number], route)
                plan.move(route, number)
            elif isinstance(route, File):
                plan.open(route.path, number, route.flags_for_opening())
            else:
                self._borrow(route, number, plan)
        # These make descriptors, which could take the number of a closed one of the caller's.
        for number, route in ((1, routes.stdout), (2, routes.stderr)):
            for target in route.targets if isinstance(route, Tee) else ():
                self._open_target(number, target, plan)
        if routes.pty is not None:
            self._wire_terminal(plan)
        elif plan.contain and (routes.stdin != DEVNULL or plan.contain == "process"):
            terminal = routes.terminal_on_stdin()
            if terminal is not None or plan.stays_in_our_group:
                self._host_terminal = HostTerminal.find(terminal)

    def _wire_tee(self, tee: Tee, number: int, plan: Plan) -> None:
        for target in tee.targets:
            if isinstance(target, int):
                fds.require_open(NAMES[number], target)
        if tee.pipe is not None:
            plan.move(tee.pipe[1].number, number)
        elif self.routes.pty is None:
            plan.pipe(number)

    def _open_target(self, number: int, target: Any, plan: Plan) -> None:
        scope, text = self._scope, (self.routes.encoding, self.routes.errors)
        if isinstance(target, (int, File)):
            self._targets.append((number, file := FileSink(scope, NAMES[number])))
            if isinstance(target, int):
                file.open_descriptor(target)
            else:
                file.open_path(target.path, target.flags_for_opening(), plan.command.umask)
        elif isinstance(target, Sink):
            pass  # It is ours only from `connect` on, since a launch that fails may be tried again.
        elif hasattr(target, "write"):
            self._targets.append((number, ObjectSink(scope, NAMES[number], target, *text)))
        else:
            self._targets.append((number, FunctionSink(scope, target, Cutter(*text))))

    def _wire_terminal(self, plan: Plan) -> None:
        assert self.routes.pty is not None
        self.terminal = terminal = Terminal(self.routes.pty, plan.uid)
        for number in (0, 1, 2):
            plan.move(terminal.childs_end.number, number)
        plan.lead_session(with_terminal=True)
        self.stdin = TerminalInput(self._scope, terminal)
        is_piped = is_captured(self.routes.stdout)
        self.stdout = TerminalOutput(self._scope, terminal.fd.dup(), is_piped=is_piped)
        self.outputs.append(self.stdout)

    def _borrow(self, pipe: Pipe, number: int, plan: Plan) -> None:
        plan.confirm_exec()  # The stream is given up only if this child does start.
        if isinstance(pipe, Output) and pipe.is_a_services:
            self._service = ServiceOutput(self._scope, pipe)
            plan.pipe(number)
            return
        pipe.check_lendable(NAMES[number])
        if not pipe.is_open:  # It has ended.
            plan.open(b"/dev/null", number, os.O_RDONLY)
            return
        self._borrowed.append((pipe, fd := pipe.lend()))
        if plan.uid is not None:
            os.fchmod(fd.number, 0o666)  # as `fds.pipe` does for any user
        plan.move(fd.number, number)

    def connect(self, ends: list[fds.Fd | None]) -> None:
        """Takes over our ends of the pipes that the launch made."""
        scope, routes = self._scope, self.routes
        stdin, stdout, stderr = ends
        if isinstance(routes.stdout, Tee) and routes.stdout.pipe is not None:
            stdout = routes.stdout.pipe[0].moved()
            os.set_blocking(stdout.number, False)
        if stdin is not None:
            self.stdin = Input(scope, stdin)
        if stdout is not None:
            self.stdout = Output(scope, stdout, is_piped=is_captured(routes.stdout))
            self.outputs.append(self.stdout)
        if stderr is not None:
            self.stderr = Output(scope, stderr, is_piped=is_captured(routes.stderr))
            self.outputs.append(self.stderr)
        if self.terminal is not None:
            self.terminal.childs_end.close()
        for number, output in ((1, self.stdout), (2, self.stderr)):
            if output is not None and isinstance(tee := routes[number], Tee):
                output.add_targets(sink for its, sink in self._targets if its == number)
                output.add_targets(each for each in tee.targets if isinstance(each, Sink))
        if isinstance(routes.stdin, Fed):
            self.feed(blocks_of(routes.stdin.file), routes.encoding or "utf-8", routes.errors)

    def give_up_pipes(self) -> dict[int, fds.Fd]:
        """Returns our ends, by the child's number, to a caller that serves them itself."""
        pipes = enumerate((self.stdin, self.stdout, self.stderr))
        self.stdin = self.stdout = self.stderr = None
        self.outputs = []
        return {number: pipe.fd for number, pipe in pipes if pipe is not None}

    def feed(self, source: Any, encoding: str = "utf-8", errors: str = "strict") -> None:
        """Writes `source` to the child's stdin in the background, and then ends it."""
        assert self.stdin is not None
        self.feeder = Feeder(self.stdin, source, encoding, errors)

    def leave_terminal_alone(self) -> None:
        """The caller will put our own terminal in order itself."""
        if self._host_terminal is not None:
            self._host_terminal.close()
            self._host_terminal = None

    # ---- What the child's `Lifecycle` tells us

    def after_exec(self, *, succeeded: bool) -> None:
        """Another child's stream is now this child's, or goes back if this one did not start."""
        while self._borrowed:
            pipe, fd = self._borrowed.pop()
            if succeeded:
                fd.close()
            else:
                pipe.take_back(fd)
        if succeeded and self._service is not None and self.stdin and self.stdin.is_open:
            self.feed(self._service)

    def before_killing(self, members: Callable[[], list[int]]) -> None:
        """A child that we kill cannot put our terminal back in order, so we will."""
        if self._host_terminal is not None:
            self._host_terminal.note_killing(members())

    def before_stopping_leftovers(self) -> None:
        """Whoever still writes is about to be cut off."""
        for output in self.outputs:
            output.is_cut = output.is_cut or output.has_writer()

    def after_end(self) -> None:
        """Nothing is left of the child."""
        if self.feeder is not None or self.has_own_input:
            self.close_stdin()
        if self._host_terminal is not None:
            self._host_terminal.restore_if_killed()

    # ---- The end

    def close_stdin(self) -> None:
        if self.feeder is not None:
            self.feeder.cancel()
        if self._service is not None:
            self._service.close()
        if self.stdin is not None:
            self.stdin.close()

    def close(self) -> None:
        self.close_stdin()
        for output in self.outputs:
            output.release()
        for _, sink in self._targets:  # A launch that failed has not connected them.
            sink.close()
        self.after_exec(succeeded=False)
        if self.terminal is not None:
            self.terminal.close()
        self.leave_terminal_alone()
