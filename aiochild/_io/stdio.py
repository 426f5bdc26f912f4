"""Our side of one child's standard streams: wiring them into a plan, and closing them."""

from __future__ import annotations

import os
from typing import Any

from .._kernel import fds
from .._kernel.plan import Plan
from .._loops.monitor import Monitor, Task
from . import file_objects
from .delivery import ChunkSink, ObjectSink
from .detour import Detour
from .feed import Feeder, blocks_of
from .files import FileSink
from .host_terminal import HostTerminal
from .output import Output
from .pipes import Input, Pipe
from .pty import Terminal, TerminalInput, TerminalOutput
from .routes import DEVNULL, NAMES, PIPE, STDOUT, USUAL, Fed, File, Relay, Routes
from .sink import Sink


class Stdio:
    """Call `wire`, launch the plan, and then `connect`, all with `fds.lock` held."""

    stdin: Input | None = None
    feeder: Feeder | None = None
    terminal: Terminal | None = None
    host_terminal: HostTerminal | None = None
    borrowed: tuple[tuple[Pipe | Detour, fds.Fd], ...] = ()  # other children's streams
    has_tasks = False
    _detour: Detour | None = None
    _targets: tuple[tuple[int, Sink], ...] = ()

    def __init__(self, monitor: Monitor, routes: Routes) -> None:
        self._monitor = monitor
        self.routes = routes
        self.stdout: Output | None = None
        self.stderr: Output | None = None
        self.outputs: tuple[Output, ...] = ()

    # ---- The start

    def wire(self, plan: Plan) -> None:
        routes = self.routes
        if routes is USUAL and plan.contain != "process":
            plan.capture_output()
            return
        for option, file in routes.objects:
            if file is None:
                file_objects.flush_own(option)
            else:
                file_objects.line_up(option, file)
        for number in (0, 1, 2):
            route = routes[number]
            if route is None or (routes.pty is not None and not isinstance(route, Relay)):
                continue
            if route == PIPE or isinstance(route, Fed):
                plan.pipe(number)
            elif route == DEVNULL:
                plan.open(b"/dev/null", number, os.O_RDWR)
            elif route == STDOUT:
                plan.move(1, 2) if routes.stdout is None else plan.join_stderr_to_stdout()
            elif isinstance(route, int):
                fds.require_open(NAMES[number], route)
                plan.move(route, number)
            elif isinstance(route, File):
                plan.open(route.path, number, route.flags)
            elif isinstance(route, Pipe):
                self._borrow(route, number, plan)
            elif isinstance(route, Relay):
                self._wire_relay(route, number, plan)
        # These make descriptors, which could take the number of a closed one of the caller's.
        for number in (1, 2):
            if isinstance(route := routes[number], Relay):
                for target in route.targets:
                    self._open_target(number, target, plan)
        if routes.pty is not None:
            self._wire_terminal(plan)
        elif plan.contain and (routes.stdin != DEVNULL or plan.contain == "process"):
            self._note_host_terminal(plan)

    def _wire_relay(self, relay: Relay, number: int, plan: Plan) -> None:
        for target in relay.targets:
            if isinstance(target, int):
                fds.require_open(NAMES[number], target)
        if relay.pipe is not None:
            plan.move(relay.pipe[1].number, number)
        elif self.routes.pty is None:
            plan.pipe(number)

    def _open_target(self, number: int, target: Any, plan: Plan) -> None:
        self.has_tasks = True
        monitor, text = self._monitor, (self.routes.encoding, self.routes.errors)
        if isinstance(target, (int, File)):
            self._targets += ((number, file := FileSink(monitor, NAMES[number])),)
            if isinstance(target, int):
                file.open_descriptor(target)
            else:
                file.open_path(target.path, target.flags, plan.command.umask)
        elif hasattr(target, "write"):
            self._targets += ((number, ObjectSink(monitor, target, *text)),)
        else:
            self._targets += ((number, ChunkSink(monitor, target, *text)),)

    def _wire_terminal(self, plan: Plan) -> None:
        assert self.routes.pty is not None
        self.terminal = terminal = Terminal(self.routes.pty, plan.uid)
        for number in (0, 1, 2):
            plan.move(terminal.childs_end.number, number)
        plan.lead_session(with_terminal=True)
        self.stdin = TerminalInput(self._monitor, terminal)
        self.stdout = TerminalOutput(self._monitor, terminal.fd.dup())
        self.outputs = (self.stdout,)

    def _note_host_terminal(self, plan: Plan) -> None:
        number = self.routes.terminal_on_stdin()
        if number is not None or plan.stays_in_our_group:
            self.host_terminal = HostTerminal.find(number)

    def _borrow(self, pipe: Pipe, number: int, plan: Plan) -> None:
        lender: Pipe | Detour = pipe
        if isinstance(pipe, Output) and pipe.reads_ahead and not pipe.is_being_read():
            if pipe.monitor.loop is not self._monitor.loop:
                raise ValueError("the stream for stdin is a service's, which another loop reads")
            lender = self._detour = Detour(pipe)
        else:
            pipe.check_lendable(NAMES[number])
            if not pipe.is_open:  # It has ended.
                plan.open(b"/dev/null", number, os.O_RDONLY)
                return
        self.borrowed += ((lender, fd := lender.lend()),)
        if plan.uid is not None:
            os.fchmod(fd.number, 0o666)  # as `fds.pipe` does for any user
        plan.move(fd.number, number)
        plan.confirm_exec()

    def connect(self, ends: list[fds.Fd | None]) -> None:
        """Takes over our ends of the pipes that the launch made."""
        monitor, routes = self._monitor, self.routes
        stdin, stdout, stderr = ends
        if routes is USUAL and stdout is not None and stderr is not None:
            self.stdout, self.stderr = self.outputs = (
                Output(monitor, stdout),
                Output(monitor, stderr),
            )
            return
        if isinstance(routes.stdout, Relay) and routes.stdout.pipe is not None:
            stdout = routes.stdout.pipe[0].moved()
            os.set_blocking(stdout.number, False)
        if stdin is not None:
            self.stdin = Input(monitor, stdin)
        if stdout is not None:
            self.stdout = Output(monitor, stdout)
            self.outputs = (self.stdout,)
        if stderr is not None:
            self.stderr = Output(monitor, stderr)
            self.outputs += (self.stderr,)
        if self.terminal is not None:
            self.terminal.childs_end.close()
        for output, route in ((self.stdout, routes.stdout), (self.stderr, routes.stderr)):
            if output is not None and isinstance(route, Relay):
                output.is_piped = route.is_piped
        for number, sink in self._targets:
            output = self.stdout if number == 1 else self.stderr
            assert output is not None
            output.add_target(sink)
            if output.is_piped:
                output.unread()
        if isinstance(routes.stdin, Fed):
            self.feed(blocks_of(routes.stdin.file), routes.encoding or "utf-8", routes.errors)

    def give_up_pipes(self) -> dict[int, fds.Fd]:
        """Our ends, by the child's number, for a caller who serves them itself."""
        pipes = enumerate((self.stdin, self.stdout, self.stderr))
        self.stdin = self.stdout = self.stderr = None
        self.outputs = ()
        return {number: pipe.fd for number, pipe in pipes if pipe is not None}

    def add_target(self, output: Output, sink: Sink) -> None:
        self.has_tasks = True
        self._targets += ((1 if output is self.stdout else 2, sink),)
        output.add_target(sink)

    def feed(self, source: Any, encoding: str, errors: str) -> None:
        assert self.stdin is not None
        self.feeder, self.has_tasks = Feeder(self.stdin, source, encoding, errors), True

    def settle_borrowed(self, *, started: bool) -> None:
        """Another child's stream now belongs to this one, or goes back if it did not start."""
        borrowed, self.borrowed = self.borrowed, ()
        for pipe, fd in borrowed:
            if started:
                pipe.hand_over(fd)
            else:
                pipe.take_back(fd)

    # ---- The end

    def close_stdin(self) -> None:
        if self.feeder is not None:
            self.feeder.cancel()
        if self.stdin is not None:
            self.stdin.close()

    def tasks(self) -> list[Task]:
        """Those that are its own, and not a call's."""
        tasks = [sink.task for _, sink in self._targets]
        tasks.append(None if self.feeder is None else self.feeder.task)
        return [task for task in tasks if task is not None]

    def close(self) -> None:
        if self.stdin is not None:
            self.close_stdin()
        for output in self.outputs:
            if output.fd.number >= 0 or output.capture is None or self._targets:
                output.release()
        for _, sink in self._targets:
            sink.close()
        if self.borrowed:
            self.settle_borrowed(started=False)
        if self._detour is not None:
            self._detour.hang_up()
        if self.terminal is not None:
            self.terminal.close()
        if self.host_terminal is not None:
            self.host_terminal.close()
