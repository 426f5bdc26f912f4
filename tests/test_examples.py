"""Everything that the README, the docs and examples/ show really runs."""

import hashlib
import re
import subprocess
import sys
import tarfile

import pytest

import aiochild
from tests.support import ROOT, SLOWDOWN

# What each example has to print.
EXPECTED = {
    "agent_shell": r"hello\n\[exit 0.*not allowed to resolve elsewhere.* bytes omitted .*"
    r"\n1000000\n.*thinking\n\[stopped by timeout.*index.html\n.*the server says: .*GET / ",
    "anyio_task_group": r"\Ahare won\n\Z",
    "ask_for_access": r"\Arefused: connect 127.0.0.1:\d+\ntrying again.*hello from the host",
    "asyncio_app": "one: " + hashlib.sha256(b"one\n").hexdigest()[:16],
    "backup": r"sha256 [0-9a-f]{64}",
    "bounded_function": r"factor is 179951\n.*gave up after 1 s",
    "bounded_runner": r"code 0.*timed out, after printing 'stuck\\n'.*too much.*code 3",
    "ci_runner": r"test \| 1 failed.*lint: passed at attempt 1\nfetch: passed at attempt 2\n"
    r"test: failed at attempt 2\ndocs: hung",
    "harness": r"right: accepted\nwrong: wrong answer\nbroken: failed: ZeroDivisionError.*cpu_time"
    r".*memory.*processes.*max_output",
    "json_lines_client": r"\[0, 2, 4, 6, 8\]",
    "judge": r"accepted.*wrong answer.*code 1.*wall t.*CPU t.*memory l.*process l.*output l",
    "procfile_runner": r"all are up\n.*worker \| draining\n.*web    \| ended with -15\n\Z",
    "python_on_a_pty": r"= 42\n.*= True\npython exited with code 0",
    "streaming_handler": r"tick 3\n.*the command was killed by SIGTERM",
    "tour": r"b'started\\n' kept.*says 42.*271 numbers.*500 children",
    "trio_nursery": r"hello, .*hello, .*killed by SIGTERM",
    "worker_pool": r"line 1000: .*timed out.*\n1999 lines",
}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
}
RUN_BLOCK = """
import ast, asyncio, inspect, sys
code = compile(sys.argv.pop(), "<docs>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(outcome := eval(code, globals())):
    asyncio.run(outcome)
"""


def skip_if_it_cannot_run(code):
    if "Sandbox(" in code and not aiochild.features().sandbox:
        pytest.skip("no sandbox here")
    if "Sandbox(" in code and "ShellSession(" in code and aiochild.features().isolation == "strict":
        pytest.skip("neither namespaces nor a supervisor here")


def output_of(*arguments, cwd):
    argv = [sys.executable, "-W", "error", *arguments]
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=90 * SLOWDOWN)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example(path, tmp_path):
    skip_if_it_cannot_run(path.read_text())
    shown = output_of(path, cwd=tmp_path)
    assert re.search(EXPECTED[path.stem], shown, re.S), shown


def test_the_backup_is_whole_and_its_checksum_right(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "file").write_text("content")
    shown = output_of(ROOT / "examples" / "backup.py", "data", "out.tgz", cwd=tmp_path)
    assert hashlib.sha256((tmp_path / "out.tgz").read_bytes()).hexdigest() in shown
    with tarfile.open(tmp_path / "out.tgz") as archive:
        assert archive.extractfile("./file").read() == b"content"


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_in_the_docs(name, tmp_path):
    skip_if_it_cannot_run(BLOCKS[name])
    output_of("-c", RUN_BLOCK, BLOCKS[name], cwd=tmp_path)


def test_the_reference_covers_every_name_and_no_link_is_dead():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [
        name for name in aiochild.__all__ if not re.search(rf"`(await )?{name}\b", reference)
    ] == []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
