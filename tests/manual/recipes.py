"""Runs the programs of docs/recipes.md, on loopback only. It needs the `recipes` extra.

python -m pytest tests/manual/recipes.py
"""

import socket
import sys
import urllib.request

import pytest

import aiochild
from tests.support import ROOT

RECIPES = ROOT / "examples" / "recipes"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dask_jobs", ["42 | Command", "code 3", "no luck", "free again"]),
        ("celery_task", ["True 'hello\\n' None", "False '' Command `false` exited with code 1"]),
        ("trace_spans", ["true UNSET child\nfalse ERROR child\nbuild UNSET root"]),
    ],
)
def test_a_recipe(name, expected):
    argv = [sys.executable, RECIPES / f"{name}.py"]
    shown = aiochild.run_sync(argv, text=True, timeout=110, linger=None).stdout
    assert [words for words in expected if words not in shown] == [], shown


@pytest.mark.asyncio
async def test_a_job_under_uvicorn_gets_its_grace():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [sys.executable, RECIPES / "uvicorn_shutdown.py", str(port)]
    options = {"ready": aiochild.when_listening(port), "stdout": aiochild.PIPE, "restart": "never"}
    async with aiochild.supervise(argv, **options) as server:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"http://127.0.0.1:{port}/jobs", data=b"").close()
        await server.child.stdout.expect("working", timeout=60)
        server.child.pidfd.send_signal(15)
        await server.child.stdout.expect("saved", timeout=60)
