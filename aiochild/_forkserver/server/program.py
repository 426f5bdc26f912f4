"""Runs a script, a module or some code in a child, as `python` runs it from a command line."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import SourceFileLoader, SourcelessFileLoader
from types import ModuleType

from . import ending, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CANNOT_OPEN = 2  # Python's exit code for a script that it cannot read


class NewInterpreter:
    """What a new interpreter starts with. The server notes it down before it changes anything.

    `path` and `modules` are the server's own at its start, which was by `python -c`.
    """

    def __init__(self, path: list[str], modules: list[str]) -> None:
        from_variable = _path_from_variable()
        path = path if sys.flags.safe_path else path[1:]
        self._library = [entry for entry in path if entry not in from_variable]
        self._modules = frozenset(modules)
        self._main = dict(vars(sys.modules["__main__"]))
        compile("", "", "exec")  # The first call makes the classes of `ast`, in milliseconds.
        # From Python 3.13, a traceback would quote the server's `-c` for any `exec` of a string.
        for name in ("cache", "_interactive_cache"):
            getattr(sys.modules.get("linecache"), name, {}).clear()

    def run(self, arguments: list[str]) -> int:
        """Returns the exit code, or minus the signal to die by."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main).update(self._main)
        sys.orig_argv = [sys.executable, *arguments]
        sys.dont_write_bytecode = os.environ.get("PYTHONDONTWRITEBYTECODE", "") not in ("", "0")
        try:
            if arguments[0] == "-c":
                sys.argv = ["-c", *arguments[2:]]
                self._set_path("")
                exec(_compile_command(arguments[1]), vars(main))
            elif arguments[0] == "-m":
                sys.argv = ["-m", *arguments[2:]]
                self._set_path(os.getcwd())
                _runpy()._run_module_as_main(arguments[1])
            else:
                sys.argv = list(arguments)
                self._run_path(arguments[0], vars(main))
        except BaseException as error:
            trace = error.__traceback__
            while trace is not None and trace.tb_frame.f_globals is globals():
                trace = trace.tb_next
            failure = error.with_traceback(trace)
        else:
            return 0
        try:  # Outside the handler, so that `sys.excepthook` sees no exception being handled.
            return ending.report(failure)
        finally:
            del failure

    def _run_path(self, name: str, namespace: dict[str, Any]) -> None:
        path = os.getcwd() if name == "." else os.path.join(_directory_for(name), name)
        if _can_import_from(path):  # a folder or a zip file, with a __main__.py
            self._set_path(path, always=True)
            _runpy()._run_module_as_main("__main__", alter_argv=False)
            return
        self._set_path(os.path.dirname(os.path.realpath(path)))
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError as error:
            why = f"[Errno {error.errno}] {error.strerror}"
            print(f"{sys.executable}: can't open file {path!r}: {why}", file=sys.stderr)
            raise SystemExit(_CANNOT_OPEN) from None
        loader: Any
        if path.endswith(".pyc"):
            loader = SourcelessFileLoader("__main__", path)
            code = loader.get_code("__main__")
        else:
            loader = SourceFileLoader("__main__", path)
            code = compile(source, path, "exec", dont_inherit=True)
        namespace.update(__file__=path, __loader__=loader)
        if sys.version_info < (3, 15):
            namespace["__cached__"] = None
        try:
            exec(code, namespace)
        finally:
            streams.flush()  # Python does this after a script, and not after -c or -m.

    def _set_path(self, first: str, *, always: bool = False) -> None:
        ahead = _path_from_variable()
        if always or not sys.flags.safe_path:
            ahead.insert(0, first)
        sys.path[:] = ahead + [entry for entry in self._library if entry not in ahead]
        self._drop_hidden_modules(ahead)

    def _drop_hidden_modules(self, folders: list[str]) -> None:
        """A `queue.py` beside the script must win over the `queue` that the server imported."""
        for folder in folders:
            try:
                entries = os.listdir(folder or ".")
            except OSError:
                continue
            for entry in entries:
                name = entry.removesuffix(".py")
                if name in sys.modules and name not in self._modules:
                    file = entry if name != entry else os.path.join(entry, "__init__.py")
                    _drop_if_another_file(name, os.path.join(folder, file))


def _drop_if_another_file(name: str, path: str) -> None:
    spec = getattr(sys.modules[name], "__spec__", None)
    try:
        if spec is None or not spec.has_location or os.path.samefile(spec.origin, path):
            return  # Python finds built-in and frozen modules first.
    except OSError:
        return
    for each in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[each]


def _path_from_variable() -> list[str]:
    variable = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    return list(dict.fromkeys(map(os.path.abspath, variable.split(":")))) if variable else []


def _directory_for(name: str) -> str:
    """Python makes a script's path absolute, and does not otherwise tidy it."""
    try:
        return "" if os.path.isabs(name) else os.getcwd()
    except OSError:
        return ""


def _can_import_from(path: str) -> bool:
    if path.endswith(".py") and not os.path.isdir(path):
        return False
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _compile_command(text: str) -> Any:
    if sys.version_info >= (3, 14) and text.lstrip("\n")[:1] in (" ", "\t"):
        import textwrap

        text = textwrap.dedent(text)
    code = compile(text + "\n", "<string>", "exec", dont_inherit=True)
    if sys.version_info >= (3, 13):  # From then on, tracebacks show the lines of `-c`.
        cache: Any = __import__("linecache")
        key = code if hasattr(cache, "_interactive_cache") else "<string>"
        cache._register_code(key, text + "\n", "<string>")
    return code


def _runpy() -> Any:
    """`python -m` calls the same private function, so tracebacks have the same frames."""
    import runpy

    return runpy
