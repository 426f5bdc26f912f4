"""`read_only` and `hide`."""

import ctypes
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from aiochild import Sandbox, run_sync, shell
from aiochild._kernel.native import KEEPER_PATH
from aiochild._kernel.sandbox import isolation, mounts
from tests.sandbox.hosts import (
    AS_WE_ARE,
    MECHANISMS,
    in_fork,
    on_both_mechanisms,
    on_each_isolation,
    on_each_isolation_once,
    on_hosts,
)
from tests.sandbox.support import (
    REFUSALS,
    assert_closed,
    assert_refused,
    assert_works,
    attempt,
    needs,
    snapshot,
)
from tests.support import needs_root

on_both_mechanisms_once = on_hosts(*MECHANISMS, roots=AS_WE_ARE)
UNSEEN = {*REFUSALS, "ENOENT", "EINVAL"}  # Under namespaces, a hidden file looks like a device.


@pytest.fixture
def work(work):
    (work / "app" / "hooks").mkdir(parents=True)
    for name in ("app/hooks/hook", "app/config", "app/beside", "own"):
        (work / name).write_text("precious")
    return work


def attacks(name):
    """Each way to change or replace the file `name`, which lies beneath `app`."""
    return [
        f"open('{name}', 'a')",
        f"read('{name}', os.O_TRUNC)",
        f"os.truncate('{name}', 0)",
        f"os.chmod('{name}', 0o777)",
        f"os.utime('{name}', (1, 2))",
        f"os.link('{name}', 'hard'); open('hard', 'a')",
        f"os.link('{name}', 'app/hard'); open('app/hard', 'a')",
        f"link = os.urandom(4).hex(); os.symlink('{name}', link); open(link, 'a')",
        f"open(f'/proc/self/fd/{{read(\"{name}\", os.O_PATH)}}', 'a')",
        f"open('app/new', 'w'); os.rename('app/new', '{name}')",
        f"os.rename('{name}', 'app/moved')",
        f"os.unlink('{name}')",
    ]


AGAINST_FOLDERS = [
    "open('app/hooks/new', 'x')",
    "os.mkdir('app/hooks/new')",
    "os.rename('app/hooks', 'app/moved')",
    "os.rename('app', 'moved')",
    "os.mkdir('other'); check(libc.renameat2(-100, b'other', -100, b'app', 2))",  # an exchange
    "os.chmod('app/hooks', 0o777)",
]
BESIDE = [
    "open('app/beside', 'a'); os.chmod('app/beside', 0o600); os.utime('app/beside')",
    "open('app/temporary', 'w').write('x'); os.rename('app/temporary', 'app/beside')",
    "os.makedirs('app/a/b'); open('app/a/b/file', 'w'); os.symlink('b', 'app/a/link')",
    "open('top', 'w'); os.rename('top', 'own'); os.unlink('own'); os.mkdir('folder')",
    "assert {'beside', 'a'} <= set(os.listdir('app')); open('app/beside').read()",
]


@on_both_mechanisms
@pytest.mark.parametrize("field", ["read_only", "hide"])
def test_an_exception_cannot_be_changed_and_all_beside_it_can(work, field):
    sandbox = Sandbox([work], **{field: [work / "app/hooks", work / "app/config"]})
    before = snapshot(work / "app/hooks"), snapshot(work / "app/config")
    statements = [*attacks("app/hooks/hook"), *attacks("app/config"), *AGAINST_FOLDERS]
    assert_refused(statements, sandbox, UNSEEN, cwd=work)
    assert_works(BESIDE, sandbox, cwd=work)
    assert (snapshot(work / "app/hooks"), snapshot(work / "app/config")) == before


def test_those_attacks_work_with_no_sandbox(work):
    assert_works(attacks("app/config")[:-2], None, cwd=work)
    assert_works([attacks("app/config")[-2], attacks("app/hooks/hook")[-1]], None, cwd=work)


@on_both_mechanisms_once
def test_what_is_read_only_can_be_read_and_run(work):
    (work / "app/hooks/hook").write_text("#!/bin/sh\necho ran\n")
    (work / "app/hooks/hook").chmod(0o755)
    for read in (None, []):
        sandbox = Sandbox([work], read, read_only=[work / "app/hooks"])
        result = run_sync(shell("ls app/hooks; app/hooks/hook"), cwd=work, sandbox=sandbox)
        assert result.stdout == b"hook\nran\n"


@on_both_mechanisms_once
def test_a_symlink_that_leads_to_an_exception_cannot_be_replaced(work):
    (work / "link").symlink_to("app/hooks")
    statements = ["os.unlink('link')", "os.rename('own', 'link')", "open('link/hook', 'a')"]
    assert_refused(statements, Sandbox([work], read_only=[work / "link"]), cwd=work)


@on_both_mechanisms_once
def test_an_exception_given_as_stdin_cannot_be_written_through_it(work):
    statements = ["open('/dev/stdin', 'a')", "os.fchmod(0, 0o777)"]
    for field in ("read_only", "hide"):
        sandbox = Sandbox([work], **{field: [work / "app/config"]})
        assert_refused(statements, sandbox, stdin=work / "app/config")
        assert run_sync(["cat"], sandbox=sandbox, stdin=work / "app/config").stdout == b"precious"


@on_both_mechanisms
@pytest.mark.parametrize("audit", [False, True])
def test_a_file_stays_protected_when_the_host_saves_it_anew(work, outside, audit):
    """Editors and `git config` rename a new file into place, which takes a mount off the old."""
    fixed, *hidden = work / "app/config", work / "own", outside / "file"
    sandbox = Sandbox([work], read_only=[fixed], hide=hidden, audit=audit)

    def save_anew(_):
        for path in (fixed, *hidden):
            (new := path.with_name("saved")).write_text("newer")
            new.rename(path)
        (work / "go").touch()

    wait = "os.write(1, b'ready\\n')\nwhile not os.path.exists('go'): os.sched_yield()"
    allowed = [wait, "assert open('app/config').read() == 'newer'", *BESIDE[:3]]
    refused = [*attacks("app/config"), "open('own', 'a')", *(f"read('{each}')" for each in hidden)]
    outcomes = attempt([*allowed, *refused], sandbox, cwd=work, on_stdout=save_anew)
    assert [each for each, outcome in outcomes.items() if outcome not in REFUSALS] == allowed
    assert {outcomes[each] for each in allowed} == {"done"}
    assert {path.read_text() for path in (fixed, *hidden)} == {"newer"}


@on_both_mechanisms_once
def test_a_hidden_file_stays_hidden_once_the_host_has_saved_over_it(work):
    def save_anew(_):
        (work / "saved").write_text("secret")
        (work / "saved").rename(work / "own")
        os.write(writing, b".")

    reading, writing = os.pipe()
    wait = "os.write(1, b'ready\\n'); os.read(0, 1)"
    statements = [f"{wait}; old = read('own', os.O_PATH); {wait}", "read(f'/proc/self/fd/{old}')"]
    sandbox = Sandbox([work], hide=[work / "own"])
    with open(reading), open(writing, "w"):
        outcomes = attempt(statements, sandbox, cwd=work, stdin=reading, on_stdout=save_anew)
    assert list(outcomes.values()) == ["done", "EACCES"]


@on_hosts("namespaces", roots=AS_WE_ARE)
def test_a_protected_file_opens_no_way_to_the_hosts_abstract_sockets(work):
    if isolation.landlock_abi() < 9:
        pytest.skip("before Landlock 9, a socket that the host hands in can be connected")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as given:
        server.bind("")
        server.listen()
        statement = f"socket.socket(fileno=9).connect({server.getsockname()})"
        sandbox = Sandbox([work], read_only=[work / "own"])
        assert_closed([statement], sandbox, pass_fds={9: given.fileno()})


@needs_root
@on_hosts("namespaces", roots=AS_WE_ARE)
def test_hiding_a_file_leaves_the_rest_of_a_folder_that_cannot_be_listed():
    def as_another_user():
        os.setgid(65534)
        os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as after an exec
        if not os.access(KEEPER_PATH, os.X_OK) or isolation.obstacle("namespaces"):
            pytest.skip("another user cannot have this sandbox here")
        script = shell("cat beside && ! cat secret", cwd=home)
        assert run_sync(script, sandbox=Sandbox(hide=[f"{home}/secret"])).stdout == b"beside"

    with tempfile.TemporaryDirectory() as home:
        for name in ("beside", "secret"):
            Path(home, name).write_text(name)
        os.chmod(home, 0o711)
        in_fork(as_another_user)


@needs("script")
@on_both_mechanisms
@pytest.mark.parametrize("field", ["read_only", "hide"])
def test_sockets_and_terminals_work_beside_a_protected_file(work, field):
    sandbox = Sandbox([work], **{field: [work / "app/config"]})
    serve = "s = socket.socket({0}); s.bind({1}); s.listen(); "
    serve += "socket.socket({0}).connect(s.getsockname())"
    addresses = [(1, "'s'"), (1, "os.path.abspath('t')"), (1, "''"), (2, "('127.0.0.1', 0)")]
    assert_works([serve.format(*each) for each in addresses], sandbox, cwd=work)
    inner = "script -qc 'stty rows 3 cols 4; stty size </dev/tty' /dev/null </dev/null"
    script = shell(f"stty size </dev/tty; {inner}")
    shown = run_sync(script, pty=(7, 9), sandbox=sandbox).stdout
    assert shown.split() == [b"7", b"9", b"3", b"4"]


@on_both_mechanisms_once
def test_the_deepest_path_holds(work):
    sandbox = Sandbox([work, work / "app/hooks"], read_only=[work / "app"])
    assert_works(["open('app/hooks/hook', 'a')", "open('own', 'a')"], sandbox, cwd=work)
    assert_refused(["open('app/config', 'a')"], sandbox, cwd=work)


def assert_hidden(folder, file, sandbox, **options):
    listing = f"assert not os.listdir('{folder}')"  # Root may find it empty.
    reads = [f"read('{file}')", f"read('{folder}/hook')", f"read('/proc/self/root{file}')"]
    assert_refused(reads, sandbox, UNSEEN, **options)
    assert attempt([listing], sandbox, **options)[listing] in ("done", "EACCES")


@on_both_mechanisms
def test_what_is_hidden_within_write_cannot_be_read(work):
    hidden = [work / "app/hooks", work / "app/config"]
    assert_hidden(*hidden, Sandbox([work], hide=hidden))
    folder = os.open(work, os.O_RDONLY)
    try:
        assert_hidden(
            "/dev/fd/9/app/hooks", hidden[1], Sandbox([work], hide=hidden), pass_fds={9: folder}
        )
    finally:
        os.close(folder)


@on_each_isolation
def test_what_is_hidden_outside_write_cannot_be_read_and_all_beside_it_can(host, work):
    os.environ["HOME"] = str(work)
    for read in (None, [work, "/proc"]):
        if read is not None:
            read += [sys.prefix, sys.base_prefix]
        sandbox = Sandbox(read=read, hide=["~/app/hooks", "~/app/config", "~/missing/too"])
        assert_hidden(work / "app/hooks", work / "app/config", sandbox)
        assert_works([f"read('{work}/app/beside')", f"read('{work}/own')"], sandbox)
        if host.isolation != "strict":
            assert (
                run_sync(["ls", work / "app"], sandbox=sandbox).stdout == b"beside\nconfig\nhooks\n"
            )


@on_each_isolation_once
def test_a_listed_path_within_a_hidden_folder_stays(work):
    sandbox = Sandbox([work / "app/hooks"], hide=[work])
    assert_works(["open('hook', 'r+'); os.listdir('.')"], sandbox, cwd=work / "app/hooks")
    assert_refused(["read('../config')"], sandbox, UNSEEN, cwd=work / "app/hooks")


@on_hosts(*MECHANISMS, roots=(False,))
def test_a_child_cannot_unhide_a_file_from_the_next_by_locking_its_folder(work):
    sandbox = Sandbox([work], hide=[work / "app/config"])
    run_sync(["chmod", "0", "app"], cwd=work, sandbox=sandbox)
    result = run_sync(
        shell("chmod 700 app; cat app/config"), cwd=work, sandbox=sandbox, check=False
    )
    (work / "app").chmod(0o700)
    assert result.stdout == b""


@on_both_mechanisms_once
def test_a_child_cannot_unhide_a_file_from_the_next_by_removing_the_hosts_directory(host, work):
    (gone := work / "app/gone").mkdir()
    os.chdir(gone)
    sandbox = Sandbox([work], hide=[work / "app/config"])
    run_sync(["rmdir", gone], sandbox=sandbox)
    if host.isolation == "namespaces":
        with pytest.raises(FileNotFoundError, match="working directory"):
            run_sync(["cat", "../config"], sandbox=sandbox)
    else:
        assert_refused(["read('../config')"], sandbox)
    assert run_sync(["cat", "../beside"], sandbox=Sandbox([work])).stdout == b"precious"


@on_hosts("namespaces", roots=AS_WE_ARE)
def test_a_directory_that_is_redirected_during_the_start_unhides_nothing(work, outside):
    (link := work / "link").symlink_to(outside)
    add_to = mounts.add_to

    def add_and_redirect(*arguments):  # as another child in `work` could
        add_to(*arguments)
        link.unlink()
        link.symlink_to("app")

    mounts.add_to = add_and_redirect  # The test runs in a fork.
    sandbox = Sandbox([work], hide=[work / "app/config"])
    assert_refused(["read('config')"], sandbox, UNSEEN, cwd=link)


@on_hosts("strict", roots=AS_WE_ARE)
@pytest.mark.parametrize("field", ["read_only", "hide"])
def test_under_strict_an_exception_within_write_is_refused_by_name(work, field):
    with pytest.raises(
        OSError, match=rf"sandbox\.{field} within sandbox\.write needs .*namespaces"
    ):
        run_sync(["true"], sandbox=Sandbox([work], **{field: [work / "own"]}))


@needs("git")
@on_both_mechanisms
def test_the_recipe_for_a_git_workspace(work):
    subprocess.run(["git", "init", "-q", work], check=True)
    (work / ".env").write_text("TOKEN=secret\n")
    (work / ".gitignore").write_text(".env\n")
    protected = [work / ".git/hooks", work / ".git/config"]
    sandbox = Sandbox([work], read_only=protected, hide=[work / ".env"])
    script = """
        set -e
        sed -i s/precious/changed/ own; git add -A
        git -c user.name=a -c user.email=a@example.org commit -qm first
        git checkout -qb other; git show HEAD:own
        ! git config core.hooksPath app/hooks; ! touch .git/hooks/pre-commit; ! mv .git moved
        ! cat .env
    """
    assert run_sync(shell(script), cwd=work, sandbox=sandbox).stdout == b"changed"
    assert "hooksPath" not in (work / ".git/config").read_text()
    assert not (work / ".git/hooks/pre-commit").exists()


@on_both_mechanisms_once
def test_a_policy_may_list_more_paths_than_there_are_descriptors(work):
    secrets = [work / f"secret-{number}" for number in range(150)]
    for secret in secrets:
        secret.write_text("secret")
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    script = shell("ulimit -n; ! cat secret-*", cwd=work)
    assert run_sync(script, sandbox=Sandbox([work], hide=secrets)).stdout == b"100\n"
