"""What persists from line to line, and that no line can spoil it."""

import os
import random
import subprocess

import anyio
import pytest

import aiochild
from aiochild import ShellSession
from tests.session.support import say
from tests.support import eventually

pytestmark = pytest.mark.anyio
one_loop = pytest.mark.one_loop


@pytest.mark.usefixtures("backend")
async def test_each_kind_of_state_persists(tmp_path):
    (tmp_path / "a b").mkdir()
    async with ShellSession(cwd=tmp_path, extra_env={"GIVEN": "1"}, umask=0o002) as session:
        assert (session.cwd, await say(session, "echo $GIVEN; umask")) == (tmp_path, "1\n0002")
        await session.run(
            "cd 'a b'; plain=1; export shared=2; unset GIVEN; f() { echo f$1; }; alias a='f 3'\n"
            "umask 027; set -o pipefail; shopt -s nullglob"
        )
        assert session.cwd == tmp_path / "a b"
        line = "a; echo $plain ${GIVEN-gone} *; printenv plain shared; umask; false | true"
        result = await session.run(line, check=False, text=True)
        assert (result.stdout, result.returncode) == ("f3\n1 gone\n2\n0027\n", 1)


# ---- Beside one real bash

PIECES = [
    b"a",
    b" ",
    b"'",
    b'"',
    b"\n",
    b"\\",
    b"$x",
    b"`",
    b"\xff",
    b"\xc3",
    "é".encode(),
    b"\x01",
]
PIECES += [b"\x7f", b"*", b"!", b"\t", b"-", b"\ndeclare -x v0=1\n", b"%s", b"]"]
FOLDERS = [b"plain", b"two words", b"new\nline\n", b"\xff'", b"-dash", b"link"]
SET = [b"noglob", b"nounset", b"pipefail", b"noclobber", b"allexport", b"physical", b"braceexpand"]
SHOPT = [b"extglob", b"nullglob", b"dotglob", b"nocasematch", b"lastpipe", b"sourcepath"]
SHOW = b"""
builtin pwd; echo "$PWD" "${OLDPWD-}"; dirs -l; umask; alias; declare -f; set +o; shopt -p
declare -p IFS LC_ALL v0 v1 v2 list map number upper link 2>/dev/null; printenv v0 v1 v2; :
"""


def quoted(text):
    return b"$'" + b"".join(b"\\x%02x" % byte for byte in text) + b"'"


def change(dice, top):
    text = quoted(b"".join(dice.choices(PIECES, k=dice.randrange(5))))
    name, folder = b"v%d" % dice.randrange(3), quoted(top + b"/" + dice.choice(FOLDERS))
    function = b"f%d" % dice.randrange(2)
    return dice.choice(
        [
            b"%b=%b" % (name, text),
            b"export %b=%b" % (name, text),
            dice.choice([b"unset ", b"export -n ", b"declare "]) + name,
            b"list[%d]=%b" % (dice.randrange(9), text),
            b"declare -A map; map[k%b]=%b" % (text, text),
            b"declare -i number=%d+1; declare -u upper=%b" % (dice.randrange(9), text),
            b"declare -n link=" + name,
            dice.choice([b"IFS=" + text, b"unset IFS", b"LC_ALL=C", b"export LC_ALL=C.UTF-8"]),
            b"%b() { echo %b; cat <<END\n$1 'x'\nEND\n}" % (function, text),
            dice.choice([b"unset -f %b", b"export -f %b 2>/dev/null || :"]) % function,
            b"alias a%d=%b" % (dice.randrange(2), text),
            b"unalias -a",
            dice.choice([b"cd %b", b"pushd %b >/dev/null"]) % folder,
            b"umask 0%d%d" % (dice.randrange(8), dice.randrange(8)),
            b"set %bo %b" % (dice.choice([b"-", b"+"]), dice.choice(SET)),
            b"shopt -%b %b" % (dice.choice([b"s", b"u"]), dice.choice(SHOPT)),
        ]
    )


async def play(session, line, dice):
    """Runs the line with some ending. Returns whether its changes should be kept."""
    roll = dice.random()
    if roll < 0.03:
        with pytest.raises(aiochild.ChildTimeout):
            await session.run(line + b"\nsleep 60", timeout=0.02)
    elif roll < 0.12:
        with anyio.CancelScope() as scope:
            await session.run(line + b"\necho; sleep 60", on_stdout=lambda _: scope.cancel())
        assert scope.cancelled_caught
    elif roll < 0.17:
        # In quotes, or an IFS with a digit would split it into the pids of other processes.
        assert (await session.run(line + b'\nkill -9 "$$"', check=False)).returncode == -9
    else:
        ending, code = dice.choice([(b":", 0), (b"false", 1), (b"exit 7", 7), (b"echo '", 2)])
        result = await session.run(line + b"\n" + ending, check=False)
        assert result.returncode == code, (line, result.stderr)
        return True
    return False


@one_loop
@pytest.mark.parametrize("seed", range(int(os.environ.get("AIOCHILD_TEST_SEEDS", "4"))))
async def test_the_state_is_that_of_one_real_bash(tmp_path, seed):
    dice, top = random.Random(seed), os.fsencode(tmp_path)
    for folder in FOLDERS[:-1]:
        os.mkdir(top + b"/" + folder)
    os.symlink("plain", tmp_path / "link")
    env = {"PATH": os.environ["PATH"]}
    script, shown = [b"shopt -s expand_aliases"], b""
    async with ShellSession(cwd=tmp_path, env=env, grace=0.1) as session:
        for step in range(1, 41):
            line = b"\n".join(change(dice, top) for _ in range(dice.randint(1, 3)))
            if await play(session, line, dice):
                script.append(line)
            if step % 10 == 0:
                script.append(SHOW)
                shown += (await session.run(SHOW)).stdout
    argv = ["bash", "-c", b"\n".join(script)]
    real = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, check=True)
    assert shown.split(b"\n") == real.stdout.split(b"\n")


# ---- Lines that would break another kind of session


@one_loop
@pytest.mark.parametrize(
    ("line", "status", "is_saved"),
    [
        ("exit 3", 3, True),
        ("exec true", 0, False),
        ("set -e; false; echo never", 1, True),
        ("set -u; echo $missing", 127, True),
        ("kill -9 $$", -9, False),
        ("kill -9 -- -$$", -9, False),
        ("kill -9 $PPID; sleep 60", -9, False),
        ("if then", 2, True),
        ("echo 'open", 2, True),
        ("cat <<END >/dev/null\nno end", 0, True),
        ("read; cat", 0, True),
        ("exec <&- >&- 2>&-", 0, True),
        ('for fd in {3..99}; do eval "exec $fd>&-"; done', 0, True),
        ("printf 'state\\0end\\0' >&2", 0, True),
        ("trap 'echo bye >&2' EXIT", 0, True),
        ("exec >/dev/null; set -T; trap 'echo junk' DEBUG", 0, True),
        ("PATH=/nowhere IFS=e/0123456789; set -f", 0, True),
        (
            'for f in cd eval set printf pwd umask unset declare; do . <(echo "$f() { :; }"); done',
            0,
            True,
        ),
        ("alias builtin=false declare=false exit=:", 0, True),
        ("builtin() { :; }", 0, False),
        ("set -o posix -t", 0, True),
        ("export POSIXLY_CORRECT=1", 0, True),
        ("readonly $(compgen -v | grep -v '^_$')", 0, True),
        ("set -n", 0, False),
        ("ulimit -f 0", 0, True),
        ("echo junk >/proc/$PPID/fd/33", 0, False),
    ],
)
async def test_no_line_breaks_the_session(session, line, status, is_saved):
    await session.run("before=1")
    result = await session.run(f"during=2\n{line}", check=False, timeout=30)
    assert (result.returncode, result.stdout) == (status, b"")
    await session.run("after=3")
    assert await say(session, 'echo "$before${during-}$after"') == ("123" if is_saved else "13")


@one_loop
async def test_an_exit_from_a_function_keeps_its_local_variables_out(session):
    line = "x=global; g() { local x=g z=g; exit 4; }; f() { local -a x=(f) y=(f); g; }; f"
    assert (await session.run(line, check=False)).returncode == 4
    assert await say(session, "declare -p x; echo ${y-no}${z-no}") == 'declare -- x="global"\nnono'


@one_loop
async def test_a_line_sees_nothing_of_the_machinery(session):
    assert await say(session, "echo $0 $# $LINENO; ls /proc/self/fd | xargs") == "bash 0 1\n0 1 2 3"
    assert await say(session, "exec 10>ten; echo x >&10; cat ten") == "x"
    assert await say(session, "grep -c unusual-word /proc/$$/cmdline || :") == "0"
    assert len({await say(session, "echo $RANDOM $RANDOM") for _ in range(3)}) == 3
    result = await session.run("\nmissing", check=False, text=True)
    assert result.stderr == "bash: line 2: missing: command not found\n"
    assert result.command.argv == ("bash", "-c", "\nmissing")
    assert (await session.run("set -x")).stderr == b""
    assert (await session.run("echo hi")).stderr == b"++ echo hi\n"


@one_loop
async def test_the_state_does_not_grow_and_a_line_may_be_long(session):
    size = await say(session, "{ declare -p; declare -f; } | wc -l")
    text = "x" * 99 + "\n"
    assert await say(session, f"wc -c <<END\n{text * 10_000}END") == "1000000"
    assert await say(session, "{ declare -p; declare -f; } | wc -l") == size


@one_loop
async def test_odd_names_and_exported_functions_of_the_environment_last(tmp_path):
    given = {"odd.name": "1", "BASH_FUNC_f%%": "() { echo f; }", "LD_UNUSED": "1"}
    async with ShellSession(extra_env=given) as session:
        assert await say(session, "printenv odd.name; bash -c f; unset f LD_UNUSED") == "1\nf"
        assert await say(session, "declare -F f; echo ${LD_UNUSED-gone}") == "gone"


@one_loop
async def test_a_removed_directory_is_never_replaced_by_another(session, tmp_path):
    (tmp_path / "precious").touch()
    await session.run("mkdir gone; cd gone; rmdir ../gone")
    for _ in range(2):
        result = await session.run("echo * $PWD; touch new 2>/dev/null", check=False, text=True)
        assert (result.stdout, result.returncode) == (f"* {tmp_path}/gone\n", 1)
        assert f"cannot enter {tmp_path}/gone" in result.stderr
    await session.run("cd ..")
    assert await say(session, "ls; type -t cd") == "precious\nbuiltin"
    await session.run("mkdir old; cd old; mv ../old ../renamed")
    assert session.cwd == tmp_path / "renamed"


@one_loop
async def test_overlapping_lines_keep_the_state_of_the_last_to_end(session, tmp_path):
    await session.run("x=0; mkfifo gate")
    async with anyio.create_task_group() as group:
        group.start_soon(session.run, "slow=$x; : >began; read <gate; :")
        await eventually((tmp_path / "began").exists)
        await session.run("x=1 quick=1")
        await session.start("echo >gate")
    assert await say(session, "echo $x $slow ${quick-lost}") == "0 0 lost"


# ---- A saved state is data


@one_loop
@pytest.mark.parametrize("line", ["printf -v big %17000000s", "yes >/proc/$PPID/fd/33"])
async def test_a_state_is_bounded(session, line):
    with pytest.raises(aiochild.OutputLimitExceeded, match="more than 16 MiB of variables"):
        await session.run(f"x=1; {line}", check=False)
    assert await say(session, "echo ${x-no}${big-no}") == "nono"


@one_loop
async def test_the_stack_of_directories_lasts_under_any_ifs(session, tmp_path):
    await session.run("pushd /usr; IFS=$'\\1'")
    assert await say(session, "dirs -l") == f"/usr {tmp_path}"
