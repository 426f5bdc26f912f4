"""The tree's own TMPDIR, and its `private` folders."""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

import pytest

import aiochild
from aiochild import PIPE, Sandbox, run_sync, shell, spawn
from tests.sandbox.hosts import AS_WE_ARE, Host, on_each_isolation, on_each_isolation_once, on_hosts
from tests.sandbox.support import assert_works
from tests.support import host_argv
from tests.support.processes import stat, wait_until

pytestmark = pytest.mark.skipif(not aiochild.features().sandbox, reason="no sandbox here")


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    """The host's TMPDIR, which must be empty again at the end."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert os.listdir(folder) == []


@on_each_isolation
def test_tmpdir_is_an_empty_folder_of_its_own(place):
    script = shell('ls -A "$TMPDIR"; mktemp; mkdir "$TMPDIR"/../beside 2>/dev/null || echo no')
    for options in ({}, {"env": {}}):
        made, beside = run_sync(script, sandbox=Sandbox(), text=True, **options).stdout.split()
        assert (Path(made).parent.parent, beside, os.listdir(place)) == (place, "no", [])


@on_each_isolation_once
def test_a_tmpdir_within_write_is_kept(work):
    (work / "tmp").mkdir()
    for named in (work / "tmp", "tmp"):
        options = {"cwd": work, "extra_env": {"TMPDIR": named}, "sandbox": Sandbox([work])}
        made = run_sync(["mktemp"], text=True, **options).stdout.strip()
        assert (work / made).parent == work / "tmp" and (work / made).exists()


@on_each_isolation
def test_it_is_removed_whatever_was_left_in_it(host, outside):
    statements = [
        "os.chdir(os.environ['TMPDIR']); os.mkdir('0')",
        f"os.symlink('{outside}', 'door'); os.mkfifo('fifo'); open(b'\\xff\\n', 'w')",
        "os.mkdir('locked', 0); os.mkdir('unlisted', 0o300); open('unlisted/file', 'w')",
        "for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)",
    ]
    if host.isolation != "strict":
        statements.append(
            "for _ in range(31): here = read('..'); os.chmod('.', 0); os.fchdir(here)"
        )
    assert_works(statements, Sandbox())
    assert sorted(os.listdir(outside)) == ["empty", "file"]


@pytest.mark.parametrize(
    ("host", "dies_with_parent"),
    [
        (Host("namespaces", *AS_WE_ARE), True),
        (Host("supervisor", *AS_WE_ARE), True),
        (Host("strict", *AS_WE_ARE), False),
    ],
    ids=str,
    indirect=["host"],
)
def test_it_is_removed_when_the_host_is_killed(host, place, dies_with_parent):
    code = f"""
        script = shell("mktemp; read line", die_with_parent={dies_with_parent})
        inherited = dict(stdin=aiochild.INHERIT, stdout=aiochild.INHERIT)
        aiochild.run_sync(script, sandbox=aiochild.Sandbox(), **inherited)
    """
    with subprocess.Popen(host_argv(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        made = other.stdout.readline().strip()
        other.kill()
        other.wait()
        if not dies_with_parent:
            assert os.path.exists(made)
            other.stdin.close()
        assert wait_until(lambda: not os.listdir(place))


@on_each_isolation_once
def test_it_is_removed_when_the_keeper_is_killed():
    async def main():
        async with spawn(shell("mktemp; exec sleep 60"), stdout=PIPE, sandbox=Sandbox()) as child:
            await child.stdout.receive()
            os.kill(int(stat(child.pid)[1]), signal.SIGKILL)
            with pytest.raises(aiochild.ExitStatusLost):
                await child.wait()

    asyncio.run(main())


@on_each_isolation_once
def test_it_is_removed_when_the_program_cannot_start():
    with pytest.raises(FileNotFoundError):
        run_sync(["/no/such/program"], sandbox=Sandbox())


# ---- private


@on_hosts("namespaces")
def test_a_private_folder_starts_empty_and_leaves_no_trace(outside):
    script = shell("ls -A; echo own >file; cat file; chmod 700 .")
    for _ in range(2):
        result = run_sync(script, cwd=outside, sandbox=Sandbox(private=[outside]))
        assert result.stdout == b"own\n"
    assert (outside / "file").read_text() == "precious"


@on_hosts("namespaces")
def test_listed_paths_beneath_a_private_folder_stay(work, outside, tmp_path):
    script = """
        echo new >new; cat ../outside/file; echo x >../outside/file || echo no; ls ../outside
        echo "$TMPDIR"; ls /tmp
    """
    sandbox = Sandbox([work], read_only=[outside / "file"], private=["/tmp", tmp_path])
    shown = run_sync(shell(script), cwd=work, sandbox=sandbox, text=True).stdout.split()
    assert shown[:2] == ["preciousno", "file"] and shown[2] in ("/tmp", str(tmp_path))
    assert len(shown[3:]) <= 1  # the way to `work`
    assert (work / "new").read_text() == "new\n"


@on_hosts("namespaces", roots=AS_WE_ARE)
def test_a_directory_that_is_replaced_cannot_be_inherited(outside):
    os.chdir(outside / "empty")
    with pytest.raises(FileNotFoundError, match="working directory"):
        run_sync(["true"], sandbox=Sandbox(private=[outside]))


@on_hosts("supervisor", "strict", roots=AS_WE_ARE)
def test_private_is_refused_by_name_without_namespaces(work):
    with pytest.raises(OSError, match=r"sandbox\.private needs the isolation 'namespaces', but"):
        run_sync(["true"], sandbox=Sandbox(private=[work]))


def test_private_takes_only_folders(outside):
    for path in ("/", outside / "file"):
        with pytest.raises(ValueError, match=r"sandbox\.private takes folders"):
            run_sync(["true"], sandbox=Sandbox(private=[path]))
