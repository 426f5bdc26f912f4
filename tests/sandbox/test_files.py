"""Nothing outside `write` changes, and only what is allowed can be read."""

import os
import platform
import shutil

import pytest

from aiochild import Sandbox, run_sync, shell
from tests.sandbox.hosts import (
    AS_WE_ARE,
    ISOLATIONS,
    on_both_mechanisms,
    on_each_isolation,
    on_each_isolation_once,
    on_hosts,
)
from tests.sandbox.support import (
    REFUSALS,
    assert_closed,
    assert_outcomes,
    assert_refused,
    assert_works,
    attempt,
    snapshot,
)

IS_X86 = platform.machine() == "x86_64"


@on_hosts(*ISOLATIONS, abis=(1, 2))
def test_no_file_outside_can_be_changed(work, outside):
    for name in ("own", "own-2", "own-3"):
        (work / name).write_text("own")
    (work / "link").symlink_to("../outside/file")
    (work / "door").symlink_to("../outside")
    statements = [
        "open('../outside/file', 'a')",
        "open('../outside/new', 'x')",
        "open('link', 'w')",
        "open('door/through', 'x')",
        "open(f'/proc/self/fd/{read(\"../outside/file\")}', 'w')",
        "open(f'/proc/self/root{os.getcwd()}/../outside/file', 'w')",
        "os.link('own', '../outside/hard')",
        "os.link('../outside/file', 'hard')",
        "os.symlink('own', '../outside/soft')",
        "os.truncate('../outside/file', 0)",
        "read('../outside/file', os.O_TRUNC)",
        "read('../outside/file', 3 | os.O_TRUNC)",
        *(["call(2, b'../outside/file', os.O_TRUNC)"] if IS_X86 else []),
        "os.open('../outside', os.O_TMPFILE | os.O_WRONLY)",
        "os.mkdir('../outside/folder')",
        "os.mkfifo('../outside/fifo')",
        "socket.socket(socket.AF_UNIX).bind('../outside/socket')",
        "os.rmdir('../outside/empty')",
        "os.rename('../outside/file', 'taken')",
        "os.rename('own-2', '../outside/file')",
        "os.rename('../outside/file', '../outside/moved'); os.rename('own-3', '../outside/file')",
        "os.unlink('../outside/file')",
    ]
    openat2 = f"call(437, -100, b'link', struct.pack('3Q', {os.O_TRUNC}, 0, 0), 24)"
    before = snapshot(outside)
    assert_refused([openat2, *statements], Sandbox([work]), {*REFUSALS, "ENOSYS"}, cwd=work)
    assert snapshot(outside) == before
    assert_works([openat2, *statements], None, cwd=work)


def metadata_changes(name):
    """Each way to change the metadata of the file `name`, which is ours."""
    ids, fd = "os.getuid(), os.getgid()", f"read({name!r})"
    by_path = [
        f"os.chmod({name!r}, 0o640)",
        f"os.chmod({name!r}, 0o604, dir_fd=read('.'))",
        f"os.chmod(f'/proc/self/fd/{{read(\"{name}\", os.O_PATH)}}', 0o660)",
        f"os.chown({name!r}, {ids})",
        f"os.lchown({name!r}, {ids})",
        f"os.utime({name!r}, (1, 2))",
        f"os.setxattr({name!r}, 'user.a', b'1')",
        f"os.setxattr({name!r}, 'user.b', b'1', follow_symlinks=False)",
        f"os.removexattr({name!r}, 'user.kept')",
    ]
    by_descriptor = [
        f"os.fchmod({fd}, 0o644)",
        f"os.fchown({fd}, {ids})",
        f"os.utime({fd}, (3, 4))",
        f"os.setxattr({fd}, 'user.c', b'1')",
        f"os.removexattr({fd}, 'user.kept-2')",
        f"flags = fcntl.ioctl({fd}, 0x80086601, bytes(8)); fcntl.ioctl({fd}, 0x40086602, flags)",
        f"flags = fcntl.ioctl({fd}, 0x801C581F, bytes(28)); fcntl.ioctl({fd}, 0x401C5820, flags)",
    ]
    newer = [  # fchmodat2, setxattrat, removexattrat and file_setattr
        f"call(452, -100, b{name!r}, 0o666, 0)",
        f"call(463, -100, b{name!r}, 0, b'user.d', bytes(16), ctypes.c_size_t(16))",
        f"call(466, -100, b{name!r}, 0, b'user.kept-3')",
        f"call(469, -100, b{name!r}, bytes(24), ctypes.c_size_t(24), 0)",
    ]
    return by_path + by_descriptor + newer


def with_attributes(path):
    path.touch()
    try:
        for name in ("user.kept", "user.kept-2", "user.kept-3"):
            os.setxattr(path, name, b"1")
    except OSError:
        pass  # This file system has none, so the changes that need them are left out.


def possible_changes(name, folder):
    """Those that this kernel and file system carry out with no sandbox."""
    with_attributes(folder / "trial")
    outcomes = attempt(metadata_changes("trial"), None, cwd=folder).values()
    pairs = zip(metadata_changes(name), outcomes, strict=True)
    possible = [statement for statement, outcome in pairs if outcome == "done"]
    assert len(possible) >= 9
    return possible


@on_each_isolation
def test_no_metadata_outside_can_be_changed(work, outside):
    with_attributes(outside / "file")
    (work / "link").symlink_to("../outside/file")
    statements = [*possible_changes("../outside/file", work), "os.chmod('link', 0)"]
    statements.append("os.chmod('..', 0o777)")
    before = snapshot(outside)
    assert_refused(statements, Sandbox([work]), cwd=work)
    assert snapshot(outside) == before


@on_both_mechanisms
def test_metadata_inside_can_be_changed(work):
    with_attributes(work / "own")
    assert_works(possible_changes("own", work), Sandbox([work]), cwd=work)
    status = (work / "own").stat()
    assert (status.st_mtime, status.st_mode & 0o644) == (4, 0o644)


@on_each_isolation
def test_a_descriptor_that_it_is_given_leads_to_no_change_outside(work, outside, tmp_path):
    terminal, its_end = os.openpty()
    folders = [os.open(each, os.O_RDONLY) for each in (outside, work)]
    through_files = [f"os.fchmod({fd}, os.fstat({fd}).st_mode)" for fd in (0, 1)]
    through_files.append("os.utime('/proc/self/fd/0', (1, 2))")
    through_others = [
        "os.fchmod(7, 0o620)",
        "os.chmod('file', 0o666, dir_fd=8)",
        "os.chmod('../outside/file', 0o666, dir_fd=9)",
        "os.utime('/dev/fd/9/../outside/file')",
        "os.fchdir(8); os.chmod('file', 0o666)",
    ]
    options = {"pass_fds": {7: its_end, 8: folders[0], 9: folders[1]}}
    try:
        with open(outside / "file") as given:
            streams = {"stdin": given, "stdout": tmp_path / "log"}
            assert_closed(through_files, Sandbox([work]), **streams)
        assert_closed(through_others, Sandbox([work]), **options)
        assert_works(["open('/dev/fd/9/new', 'x'); os.write(7, b'hi')"], Sandbox([work]), **options)
        assert os.read(terminal, 9) == b"hi"
    finally:
        for fd in (terminal, its_end, *folders):
            os.close(fd)


@on_each_isolation_once
def test_a_file_as_stdin_shares_its_position_with_the_host(outside):
    with open(outside / "file", "rb", buffering=0) as given:
        given.read(1)
        assert run_sync(["head", "-c", "3"], stdin=given, sandbox=Sandbox()).stdout == b"rec"
        assert given.read() == b"ious"


@on_each_isolation_once
def test_a_file_systems_own_ioctls_are_refused(outside):
    """btrfs deletes a subvolume, and ext4 seals a file, through a descriptor that can only read."""
    requests = {"btrfs delete": 0x5000940F, "btrfs create": 0x5000940E, "verity": 0x40806685}
    statements = [
        f"check(libc.ioctl(read('.'), {request}, bytes(4096)))" for request in requests.values()
    ]
    assert "EACCES" not in attempt(statements, None, cwd=outside).values()
    assert_refused(statements, Sandbox(), {"EACCES"}, cwd=outside)


@on_each_isolation_once
def test_an_overlay_cannot_clear_a_folder_outside(work, outside):
    """Overlayfs empties `work` in its workdir as it is set up, and Landlock is not asked."""
    (kept := work / "file").touch()
    (upper := work.parent / "upper").mkdir()
    folders = {"lowerdir": outside, "upperdir": upper, "workdir": work.parent}
    statements = ["libc.unshare(0x10020000); fs = libc.syscall(430, b'overlay', 0)"]
    statements += [f"call(431, fs, 1, b'{key}', {bytes(at)}, 0)" for key, at in folders.items()]
    statements.append("call(431, fs, 6, None, None, 0)")
    outcomes = attempt(statements, Sandbox())
    assert kept.exists()
    assert outcomes[statements[-1]] == "ENOSYS"


@on_hosts(*ISOLATIONS, roots=(False,), abis=(1,))
def test_everything_works_beneath_write(work):
    statements = [
        "os.makedirs('a/b'); open('a/file', 'w').write('text')",
        "open('a/file', 'w').truncate(2)",
        "os.link('a/file', 'a/hard'); os.symlink('file', 'a/soft'); os.mkfifo('a/fifo')",
        "os.rename('a/file', 'a/renamed'); os.unlink('a/hard'); os.rmdir('a/b')",
        "open('/dev/null', 'w').write('x'); open('/dev/zero', 'r+b'); open('/dev/urandom', 'rb')",
    ]
    expected = dict.fromkeys(statements, "done")
    expected["os.mknod('device', 0o20600, os.makedev(1, 3))"] = "EACCES"
    assert_outcomes(expected, Sandbox([work]), cwd=work)


@on_each_isolation_once
def test_files_move_between_folders_of_write_that_nest(work):
    (work / "inner").mkdir()
    (work / "file").touch()
    assert_works(["os.rename('file', 'inner/file')"], Sandbox([work, work / "inner"]), cwd=work)


@on_each_isolation_once
def test_it_writes_in_a_directory_that_it_inherits(work):
    os.chdir(work)
    run_sync(shell("echo x >file"), sandbox=Sandbox(["."]))
    assert (work / "file").read_text() == "x\n"


@on_each_isolation_once
def test_one_file_or_everything_can_be_writable(work):
    (work / "log").touch()
    assert_works(["open('log', 'w')"], Sandbox([work / "log"]), cwd=work)
    assert_refused(["open('other', 'w')"], Sandbox([work / "log"]), cwd=work)
    assert_works(["open('other', 'w'); os.chmod('other', 0o600)"], Sandbox(["/"]), cwd=work)


@on_each_isolation
def test_a_list_to_read_allows_only_that_and_the_system(work, outside):
    (data := work.parent / "data").mkdir()
    (data / "given").write_text("given\n")
    script = """
        cat ../data/given; echo own >own; cat own; ls ../data
        cat ../outside/file || ls ../outside || cat /etc/passwd || echo x >../data/given || echo no
    """
    result = run_sync(shell(script), cwd=work, sandbox=Sandbox([work], read=[data]))
    assert result.stdout.split() == [b"given", b"own", b"given", b"no"]


@on_each_isolation_once
def test_without_a_list_it_reads_all_that_its_user_can(outside):
    script = shell(
        'cat "$1"/file; ls / /dev /dev/shm /etc/passwd >/dev/null; head -c 4 /proc/self/status',
        outside,
    )
    assert run_sync(script, sandbox=Sandbox()).stdout == b"preciousName"


@on_each_isolation_once
def test_a_program_that_may_not_be_read_does_not_start(work):
    program = shutil.copy("/bin/true", work)
    with pytest.raises(PermissionError, match=r"sandbox\.read"):
        run_sync([program], sandbox=Sandbox(read=[]))
    assert run_sync([program], sandbox=Sandbox(read=[program])).ok


@on_each_isolation
def test_the_streams_can_be_opened_again_for_what_they_were_given_for(work, outside):
    script = shell("cat /dev/stdin >/dev/stdout; echo x >/dev/stdin; echo err >/dev/stderr")
    given, log = outside / "file", work / "log"
    result = run_sync(script, stdin=given, stdout=log, sandbox=Sandbox(read=[]))
    assert (log.read_text(), given.read_text()) == ("precious", "precious")
    assert result.stderr.endswith(b"err\n")
    script = shell("echo one >/dev/stdout; echo two >/dev/tty; stty size </dev/tty; echo 3 >$(tty)")
    shown = run_sync(script, pty=(7, 9), sandbox=Sandbox(read=[])).stdout
    assert shown.split() == [b"one", b"two", b"7", b"9", b"3"]


@on_each_isolation_once
def test_a_passed_folder_opens_nothing_beneath_it(outside):
    folder = os.open(outside, os.O_RDONLY)
    try:
        script = shell("cat /dev/fd/9/file || echo x >/dev/fd/9/file || echo no")
        assert run_sync(script, pass_fds={9: folder}, sandbox=Sandbox(read=[])).stdout == b"no\n"
    finally:
        os.close(folder)


# ---- How paths are found


@on_each_isolation_once
def test_paths_are_found_at_each_start_from_the_hosts_directory(work):
    os.chdir(work.parent)
    command = shell('echo x >"$1"/file', work, cwd="/usr", sandbox=Sandbox(write=["work"]))
    run_sync(command)
    work.rename("old")
    work.mkdir()
    run_sync(command)
    assert not run_sync(shell("echo x >old/file", sandbox=command.sandbox), check=False).ok


@on_each_isolation_once
def test_a_path_may_start_at_home_or_lead_through_a_symlink(work):
    os.environ["HOME"] = str(work.parent)
    (work.parent / "alias").symlink_to("work")
    run_sync(["mkdir", work / "new"], sandbox=Sandbox(["~/alias"]))
    assert (work / "new").is_dir()


@on_each_isolation_once
def test_a_child_cannot_widen_the_next_ones_sandbox_with_a_symlink(work, outside):
    (work / "cache").mkdir()
    options = {"cwd": work, "sandbox": Sandbox(write=[work, work / "cache"]), "check": False}
    assert run_sync(shell("rmdir cache && ln -s ../outside cache"), **options).ok
    assert not run_sync(shell("echo x >cache/file"), **options).ok
    assert (outside / "file").read_text() == "precious"


@on_hosts("strict", roots=AS_WE_ARE)
@pytest.mark.parametrize(("field", "path"), [("write", "."), ("read", "."), ("hide", "file")])
def test_a_relative_path_that_cwd_makes_ambiguous_is_refused(work, outside, field, path):
    os.chdir(work)
    with pytest.raises(ValueError, match=rf"sandbox\.{field} is ambiguous.*{outside}"):
        run_sync(["true"], cwd=outside, sandbox=Sandbox(**{field: [path]}))
    assert run_sync(["true"], cwd=work, sandbox=Sandbox(**{field: [path]})).ok
