"""Real work that is too slow for the suite, with no more than `write=[work]`, on both mechanisms.

python -m pytest tests/manual/sandboxed.py
"""

import os
import sys
import zipfile

import pytest

from aiochild import Sandbox, run_sync, shell
from tests.sandbox.conftest import host, work  # noqa: F401
from tests.sandbox.hosts import AS_WE_ARE, on_both_mechanisms, on_hosts
from tests.sandbox.support import needs

PYTEST = """
import http.server, threading, urllib.request

def test_a_server(tmp_path):
    with http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        assert b"test_own.py" in urllib.request.urlopen(f"http://localhost:{server.server_port}").read()
"""
NODE = """
const server = require("http").createServer((_, reply) => reply.end("42")).listen(0, async () => {
    require("os").networkInterfaces();
    console.log(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text());
    server.close();
});
"""
JAVA = """
import java.net.*;
public class Main {
    public static void main(String[] arguments) throws Exception {
        ServerSocket server = new ServerSocket(0);
        new Socket("localhost", server.getLocalPort()).getOutputStream().write(42);
        System.out.println(server.accept().getInputStream().read());
    }
}
"""


def last_line(script, folder, read=None):
    command = shell(
        f"set -e; {script}", sys.executable, cwd=folder, sandbox=Sandbox([folder], read)
    )
    return run_sync(command, text=True, timeout=100).stdout.splitlines()[-1]


@pytest.fixture
def folder(work):  # noqa: F811
    return work


@on_both_mechanisms
@pytest.mark.parametrize("read", [None, [sys.prefix, sys.base_prefix]], ids=["all", "listed"])
def test_venv_and_pip(folder, read):
    with zipfile.ZipFile(folder / "answer-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answer.py", "def main(): print(42)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nanswer = answer:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"answer-1.dist-info/{name}", text)
    script = '"$1" -m venv env; env/bin/pip install --no-index *.whl; env/bin/answer'
    assert last_line(script, folder, read) == "42"


@on_both_mechanisms
def test_pytest_with_a_server_of_its_own(folder):
    (folder / "test_own.py").write_text(PYTEST)
    assert last_line('"$1" -m pytest -q', folder).startswith("1 passed")


@needs("cargo")
@on_both_mechanisms
def test_cargo(folder):
    assert (
        last_line("cargo init -q --name hello; cargo run -q --offline", folder) == "Hello, world!"
    )


@needs("npm")
@on_both_mechanisms
def test_an_npm_script(folder):
    (folder / "package.json").write_text('{"scripts": {"answer": "node main.js"}}')
    (folder / "main.js").write_text(NODE)
    assert last_line("npm run answer", folder) == "42"


@needs("javac", "java")
@on_both_mechanisms
def test_a_jvm(folder):
    (folder / "Main.java").write_text(JAVA)
    assert last_line("javac Main.java; java Main", folder) == "42"


@on_hosts("strict", roots=AS_WE_ARE)
def test_the_time_that_removal_takes_is_not_held_against_the_child():
    """It takes the keeper longer than SIGKILL is given to end a descendant."""
    fill = shell('cd "$TMPDIR" && echo "$TMPDIR" && seq 30000 | xargs mkdir')
    result = run_sync(fill, sandbox=Sandbox(), linger=0, grace=0)
    assert (result.ok, result.leftovers, result.stopped_by) == (True, (), None)
    assert not os.path.exists(result.stdout.strip())
