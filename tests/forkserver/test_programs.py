"""`server.run` beside a new interpreter: the same output, status and files."""

import gzip
import py_compile
import shutil
import sys
import textwrap
import zipfile

import pytest

import aiochild
from aiochild import STDOUT, ForkServer
from tests.support import on_one_loop

pytestmark = on_one_loop

WHO_AM_I = """
    import sys
    print(sys.argv, sys.orig_argv[1:], sys.path, __name__, __package__, __doc__)
    print(globals().get("__file__"), __spec__ and __spec__.name, sorted(globals()))
    print(type(__loader__).__name__, sys.modules["__main__"].__dict__ is globals())
"""
RAISES = """
    def inner():
        raise KeyError("lost")
    try:
        inner()
    except KeyError as error:
        raise ValueError("found") from error
"""

# Each of these runs as a script, as a module and as a command.
IN_EVERY_FORM = {
    "who am I": WHO_AM_I,
    "exception": RAISES,
    "syntax error": "print('never')\ndef broken(:\n    pass",
}
SCRIPTS = {
    "exit with a message": "print('out'); raise SystemExit('why')",
    "exit with a number": "raise SystemExit(259)",
    "exit with a negative number": "raise SystemExit(-1)",
    "exit with no stderr": "import sys; sys.stderr = None; sys.exit('why')",
    "exit with nothing": "import sys; sys.exit()",
    "exit with no clean-up": "import os; print('lost'); os._exit(4)",
    "wrong indentation": "if 1:\n        a = 1\n    b = 2",
    "a warning": "import warnings; warnings.warn('old', DeprecationWarning); 1 is 1",
    "an exception in exec": "exec('\\n1 / 0')",
    "a patched os": "import os; os._exit = os.getpid = os.getcwd = None; print('on'); exit(5)",
    "an exception hook": """
        import sys
        sys.excepthook = lambda kind, error, trace: print(kind, trace.tb_next, sys.exception())
        1 / 0
    """,
    "an exception hook that fails": "import sys; sys.excepthook = lambda *_: {}[0]\n1 / 0",
    "threads and exit functions": """
        import atexit, threading, time
        atexit.register(print, "last")
        atexit.register(print, "second")
        def later():
            threading.main_thread().join()
            print("first")
        threading.Thread(target=later).start()
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        raise SystemExit(3)
    """,
    "an executor that is left open": """
        from concurrent.futures import ThreadPoolExecutor
        ThreadPoolExecutor(1).submit(print, "done")
    """,
    "files that are left open": """
        import gzip, sysconfig, tempfile
        text = open("text", "w")
        text.write("kept")
        packed = gzip.open("packed.gz", "wt")
        packed.write("kept too")
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            packed.close()  # Even a new free-threaded interpreter leaves it unfinished.
        folder = tempfile.TemporaryDirectory(dir=".")
    """,
    "destructors": """
        import weakref
        class Noisy:
            def __del__(self): print("destroyed")
        noisy = Noisy()
        weakref.finalize(noisy, print, "finalized")
    """,
    "buffered log records": """
        import logging.handlers
        target = logging.FileHandler("log")
        logging.getLogger().addHandler(logging.handlers.MemoryHandler(9, target=target))
        logging.warning("held back")
    """,
    "output from C": "import ctypes; ctypes.CDLL(None).printf(b'from C')",
    "buffering": "import os; print('second'); os.write(1, b'first')",
    "a closed stdout": "import sys; print('said'); sys.stdout.close()",
    "streams": """
        import sys
        print(input(), sys.stdin.read())
        for each in (sys.stdin, sys.stdout, sys.stderr):
            print(each, each.errors, each.line_buffering, each.write_through, each.isatty())
    """,
    "descriptors": "import os; print(sorted(os.listdir('/proc/self/fd')))",
    "signals": """
        import signal
        print([signal.getsignal(each) for each in range(1, 32)], signal.set_wakeup_fd(-1))
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), flush=True)
        signal.raise_signal(signal.SIGTERM)
    """,
    "an interrupt": "import signal; print('before'); signal.raise_signal(signal.SIGINT)",
    "a fork": """
        import os
        if pid := os.fork():
            print("parent", os.waitpid(pid, 0)[1])
        else:
            print("child")
    """,
    "multiprocessing": """
        import multiprocessing
        def double(number): return 2 * number
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(double, [1, 2]), flush=True)
            multiprocessing.get_context("fork").Process(target=print, args=["not joined"]).start()
    """,
    "pickling its own class": """
        import pickle
        class Box: pass
        print(type(pickle.loads(pickle.dumps(Box()))) is Box)
    """,
}


async def outcome(run, arguments, folder, files, **options):
    """All that can be seen of one run in a new `folder` that holds `files`."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in {"empty": "", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (folder / name).write_bytes(data)
    result = await run(arguments, cwd=folder, input=b"typed\nrest", check=False, **options)
    left = {}
    for path in folder.rglob("*"):
        if "__pycache__" not in path.parts:
            data = path.is_file() and path.read_bytes()
            left[path.name] = gzip.decompress(data) if path.suffix == ".gz" else data
    return result.returncode, result.stdout, result.stderr, left


async def cold(arguments, **options):
    return await aiochild.run([sys.executable, *arguments], **options)


@pytest.fixture
async def compare(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    async def compare(arguments, files, **options):
        warm = await outcome(server.run, arguments, tmp_path / "work", files, **options)
        assert warm == await outcome(cold, arguments, tmp_path / "work", files, **options), files
        return warm

    # The modules of the standard library that have exit functions are the hard case.
    async with ForkServer(["logging", "multiprocessing.util", "tempfile", "traceback"]) as server:
        yield compare


@pytest.mark.parametrize("name", IN_EVERY_FORM)
async def test_a_script_a_module_and_a_command(compare, name):
    source = textwrap.dedent(IN_EVERY_FORM[name])
    await compare(["below/../below/script.py", "-a", "b c"], {"below/script.py": source})
    await compare(["-m", "package.part", "-a"], {"package/part.py": source})
    await compare(["-c", source, "-a"], {})


async def test_a_varied_set_of_scripts(compare):
    seen = {name: await compare(["main.py"], {"main.py": text}) for name, text in SCRIPTS.items()}
    assert seen["threads and exit functions"][:3] == (3, b"first\nsecond\nlast\n", b"")
    assert seen["files that are left open"][3]["packed.gz"] == b"kept too"
    assert seen["multiprocessing"][:2] == (0, b"[2, 4]\n[2, 4]\nnot joined\n")
    for arguments in (["-c", "print('out'); 1 / 0"], ["main.py"]):
        await compare(arguments, {"main.py": "print('out'); 1 / 0"}, stderr=STDOUT)


async def test_scripts_as_people_save_them(compare):
    for source in [
        b"\xef\xbb\xbfprint('\xc3\xa9')\r\n",
        b"#!/bin/sh\n# coding: latin-1\nprint('\xe9')",
        b"",
    ]:
        assert (await compare(["no extension"], {"no extension": source}))[0] == 0


async def test_folders_zip_files_compiled_files_and_what_is_missing(compare, tmp_path):
    (source := tmp_path / "__main__.py").write_text(textwrap.dedent(WHO_AM_I))
    py_compile.compile(source, tmp_path / "compiled.pyc")
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.write(source, source.name)
    (tmp_path / "link.py").symlink_to(tmp_path / "work/below/script.py")
    for name in ("compiled.pyc", "app.zip", "link.py"):
        assert (await compare([tmp_path / name], {"below/script.py": WHO_AM_I}))[0] == 0
    assert (await compare(["app"], {"app/__main__.py": WHO_AM_I}))[0] == 0
    assert (await compare(["missing.py"], {}))[0] == 2
    assert (await compare(["-m", "missing"], {}))[0] == 1
    assert (await compare(["."], {}))[0] == 1


async def test_a_file_beside_the_script_hides_a_module_that_the_server_has(compare):
    files = {"main.py": "import tempfile, logging", "tempfile.py": "print(1)"}
    files["logging/__init__.py"] = "print(2)"
    assert (await compare(["main.py"], files))[1] == b"1\n2\n"


async def test_the_variables_that_set_up_an_interpreter(compare):
    code = "import os, sys, helper; print('\xe9', sys.path, sys.stdout.errors); os.write(1, b'.')"
    variables = {"PYTHONPATH": "lib:/", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "latin-1"}
    variables["PYTHONDONTWRITEBYTECODE"] = "1"
    code += "; print(os.listdir('lib'))"
    found = await compare(["-c", code], {"lib/helper.py": ""}, extra_env=variables)
    assert found[1].startswith(b"\xe9") and found[1].endswith(b"\n.['helper.py']\n")


async def test_output_that_cannot_be_written_is_a_failure(server, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "wb") as full:
        for run in (cold, server.run):
            result = await run(["-c", "print(1)"], stdout=full, check=False)
            assert result.returncode == 120 and b"No space left" in result.stderr


async def test_it_takes_the_options_of_run(server):
    lines = []
    result = await server.run(["-c", "print('hi'); exit(3)"], ok_codes=[3], text=True)
    assert (result.ok, result.stdout, result.command.argv[0]) == (True, "hi\n", sys.executable)
    with pytest.raises(aiochild.ChildFailed, match=r"code 1(.|\n)*ZeroDivisionError"):
        await server.run(["-c", "1 / 0"])
    assert (await server.run(["-c", "exit(2**70)"], check=False)).returncode == 255
    with pytest.raises(aiochild.ChildTimeout):
        await server.run(["-c", "while True: pass"], timeout=0.05)
    await server.run(["-c", "import os; print(os.isatty(1))"], pty=True, on_stdout=lines.append)
    assert [line.strip() for line in lines] == [b"True"]


async def test_what_needs_a_new_interpreter_is_refused_by_name(server):
    for arguments, options, kind, message in [
        ("script.py", {}, TypeError, "list"),
        ([], {}, ValueError, "script.py"),
        (["-u", "script.py"], {}, ValueError, "'-u'"),
        (["-"], {}, ValueError, "'-'"),
        (["-m"], {}, ValueError, "-m"),
        ([sys.executable, "script.py"], {}, ValueError, "without the interpreter"),
        (["a\0"], {}, ValueError, "NUL|null"),
        (["-c", ""], {"extra_env": {"PYTHONHASHSEED": "77"}}, ValueError, "PYTHONHASHSEED"),
        (["-c", ""], {"executable": "sh"}, TypeError, "executable"),
        (["-c", ""], {"no_such_option": 1}, TypeError, "no_such_option"),
    ]:
        with pytest.raises(kind, match=message):
            await server.run(arguments, **options)
