"""A batch file as people save it."""

import os
import re
import subprocess
from functools import partial

import pytest
from hypothesis import given, settings, strategies

from aiochild._cli import batchfile, shell_lines
from aiochild._cli.exits import Failure
from tests.cli.support import cli, in_shell

commands = batchfile.load
arguments = partial(batchfile.load, are_commands=False)
nul_separated = partial(batchfile.load, are_commands=False, nul=True)

CLEAN = "echo 'é #1'\necho 日本\n"
EXPECTED = [line.encode() for line in CLEAN.splitlines()]
FORMS = {
    "clean": CLEAN.encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "joined files with BOMs": b"".join(x.encode("utf-8-sig") for x in CLEAN.splitlines(True)),
    "CR LF": CLEAN.replace("\n", "\r\n").encode(),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "blank lines": CLEAN.replace("\n", "\n\n \t\n\xa0\n").encode(),
    "comments": ("#!/bin/sh\n" + CLEAN.replace("\n", "\n  # it's C:\\\n")).encode(),
    "margins": CLEAN.replace("\n", " \t\n\t ").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "DOS end mark": CLEAN.encode() + b"\x1a",
    **{
        name: ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(name)
        for name in ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
    },
}


@pytest.fixture
def parse(tmp_path):
    def parse(data, read=commands):
        (tmp_path / "jobs").write_bytes(data)
        return read(str(tmp_path / "jobs"))

    return parse


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_commands(parse, form):
    assert [entry.text for entry in parse(FORMS[form])] == EXPECTED


@pytest.mark.parametrize(
    "script",
    [b"cat caf\xe9", b"echo a\\ ", b"echo a\\\\", b"echo 'a\rb\x0cc'", "echo \u2028\x85".encode()],
)
def test_a_command_keeps_its_bytes_and_its_line_number(parse, script):
    assert parse(b"# first\r\n\r\n" + script + b"\r\n") == [(3, script)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"true\n\x7fELF\2\1\0", "line 2: a NUL byte: this is a binary file"),
        (b"\x1f\x8b\x08\x08", "line 1: bytes that are not text"),
        (CLEAN.encode("utf-16-le"), "UTF-16 without a BOM"),
        (CLEAN.encode("utf-16")[:-1], "line 2: not valid UTF-16"),
        (b"\n\n" + b"x" * 32 * os.sysconf("SC_PAGE_SIZE"), "line 3: too long for the kernel"),
        (b"rm -r build \\\r\n  dist\r\n", "line 1: it ends in a backslash"),
    ],
    ids=["NUL", "gzip", "no BOM", "cut", "long", "continued"],
)
def test_a_refusal_names_the_line_and_the_cause(parse, data, message):
    with pytest.raises(Failure, match=re.escape(message)):
        parse(data)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/no/such/file", "cannot read /no/such/file: No such file"),
        ("/", "cannot read /: Is a directory"),
        ("/dev/zero", "/dev/zero, line 1: the input is too large"),
    ],
)
def test_what_is_no_batch_file_is_named(path, message):
    with pytest.raises(Failure, match=message):
        commands(path)


@pytest.mark.parametrize(
    "text",
    [
        "false &&\necho guarded",
        "true || # why\necho guarded",
        "echo a |\ncat",
        "if false; then\necho guarded\nfi",
        "while false\ndo echo guarded\ndone",
        "for x in; do\necho guarded\ndone",
        "case a in\nb) echo guarded;;\nesac",
        "never() {\necho guarded\n}",
        "never()\n{ echo guarded; }",
        "false && (\necho guarded\n)",
        "echo 'a\necho guarded\n'",
        'echo "a\necho guarded\n"',
        "echo $(\necho guarded\n)",
        "echo `\necho guarded\n`",
        "echo ${a:-\necho guarded\n}",
        "cat <<END\necho guarded\nEND",
        "cat >\nfile",
        "&& echo guarded",
        "}",
        ")",
        "echo 'a\necho b'",
    ],
)
def test_a_command_that_spans_lines_is_refused(parse, text):
    with pytest.raises(Failure, match="line 2: it is not a whole command"):
        parse(f"true\n{text}\n".encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# list\recho a\recho b\necho c\n", "line 1: mixed line ends, with a CR"),
        ("true\nrm a\recho b\n", "line 2: mixed line ends, with a CR"),
        ("true # it's\recho 'b'\necho c\n", "line 1: mixed line ends, with a CR"),
        ("# list\u2028echo a\n", "line 1: mixed line ends, with U+2028"),
        ("rm a\x85echo b\n", "line 1: mixed line ends, with U+0085"),
    ],
)
def test_lines_that_would_not_do_what_they_seem_to_are_refused(parse, text, message):
    with pytest.raises(Failure, match=re.escape(message)):
        parse(text.encode())


def test_whole_commands_pass_and_the_check_runs_none(parse, tmp_path):
    lines = [
        f"if true; then touch {tmp_path}/ran; fi",
        f"echo $(touch {tmp_path}/ran) `true` $((1 << 2))",
        "sleep 1 &",
        "echo a # and &&",
        "echo '&&' \\| '<<END' done",
        "cd build && make",
        "cd build; make; cd ..",
        "cd 'a #1' && make # it's quick",
        "cd a#1 && make",
        "cd build || mkdir build",
        "cdrecord -scanbus",
        "(cd build)",
        "mkdir build",
        "n=1 make",
        "n=$(echo 1) tr ';' .",
        "n=1; echo $n",
        "n=1; (make)",
        "export n=1 && make",
        ". ./settings; make",
        "./configure",
        "ulimit -n",
        "umask",
        "export -p",
        "echo '&>' \"&>\" \\&>log # &>",
        "true &&>log",
        f") }}; touch {tmp_path}/ran; {{ ( :",  # This ends the check's own brackets.
        f"echo \\'; touch {tmp_path}/ran; echo \\'",
        "for n in 1 2; do echo $n; done",
        "echo $n",
    ]
    assert [entry.text.decode() for entry in parse("\n".join(lines).encode())] == lines
    assert not (tmp_path / "ran").exists()


PIECES = [*"a  '\"`$\\|&;<>(){}#!=2", "&&", "<<", "${a}", "if ", "do ", "a ", "a ", "'a'", '"a"']
LINES = strategies.lists(strategies.sampled_from(PIECES), max_size=4).map("".join)


@settings(max_examples=50)
@given(strategies.lists(LINES.map("a {}".format), min_size=1, max_size=3))
def test_one_shell_for_all_lines_judges_each_as_a_shell_of_its_own_would(lines):
    def is_whole(line):
        def parses(script):
            done = subprocess.run(["/bin/sh", "-n"], input=script.encode(), capture_output=True)
            return done.returncode == 0

        is_continued = shell_lines.ends_in_escape(line.encode())
        return parses(line) and parses(f"{{ :\n{line}\n}}") and not is_continued

    lines = [line.replace("&>", "& >") for line in lines]
    expected = next((number for number, line in enumerate(lines) if not is_whole(line)), None)
    fault = shell_lines.first_fault(list(enumerate(map(str.encode, lines))), multiline=False)
    assert (fault and fault.line) == expected


@pytest.mark.parametrize(
    "line",
    [
        "cd build",
        "cd",
        "cd 'my build'; # it's there",
        "cd $(dirname a | tr a b) >/dev/null",
        "cd build || exit 1",
        "mkdir -p build && cd build",
        "pushd build",
        "n=1",
        'n="a b" m=$(date +%s) k=`echo a b` j=$((1 + 2))',
        "n=1; export n",
        "export PATH=$PWD/bin:$PATH",
        "unset n",
        "set -e",
        "umask 077",
        "ulimit -n 100",
        ". .venv/bin/activate",
        "source .venv/bin/activate",
    ],
)
@pytest.mark.parametrize("end", ["\n", "\0"])
def test_a_line_that_only_changes_its_own_shell_is_refused(parse, line, end):
    data = end.join(["true", line, "rm *.o"]).encode()
    with pytest.raises(Failure, match="line 2: it only changes its own shell"):
        parse(data, partial(commands, nul=end == "\0"))


@pytest.mark.parametrize(
    "line", ["false &> log", "false&>>log", "echo '&>' && false &>log", "exit $(false &>log)$?"]
)
def test_redirecting_both_streams_as_bash_does_is_never_a_false_success(tmp_path, line):
    done = cli("batch", input=f"true\n{line}\n".encode(), cwd=tmp_path)
    if subprocess.run(["/bin/sh", "-c", "false &>/dev/null"]).returncode == 0:
        assert done.returncode == 125 and re.search(b"line 2: .* write >FILE 2>&1", done.stderr)
    else:
        assert b"line 2, exited with code 1" in done.stderr


@pytest.mark.parametrize(
    "script", ["yes | aiochild batch", "yes | tr y '\\0' | aiochild batch -0 -- echo"]
)
def test_an_input_with_no_end_is_refused_at_the_stated_limit(script):
    done = in_shell(f"ulimit -v 2000000; {script}")
    assert done.returncode == 125 and b"at most 10,000,000 lines and 256 MiB" in done.stderr


NAMES = " two  words \n# 'é' $(x) \\\n日本\n"
LISTS = {
    "clean": NAMES.encode(),
    "CR LF": NAMES.replace("\n", "\r\n").encode(),
    "CR": NAMES.replace("\n", "\r").encode(),
    "BOM": NAMES.encode("utf-8-sig"),
    "joined files with BOMs": b"".join(x.encode("utf-8-sig") for x in NAMES.splitlines(True)),
    "UTF-16": NAMES.replace("\n", "\r\n").encode("utf-16"),
    "UTF-32": NAMES.encode("utf-32"),
    "blank lines": NAMES.replace("\n", "\n\n \t\r\n").encode(),
    "no final newline": NAMES[:-1].encode(),
}


@pytest.mark.parametrize("form", LISTS)
def test_every_form_of_a_list_gives_its_lines_as_they_are(parse, form):
    assert [entry.text for entry in parse(LISTS[form], arguments)] == NAMES.encode().splitlines()


def test_an_argument_may_hold_any_bytes(parse):
    assert parse(b"\ncaf\xe9\x01\ra\n", arguments) == [(2, b"caf\xe9\x01\ra")]


@pytest.mark.parametrize("data", [b".\0./a\0", b"one\0two\0"])
def test_a_list_with_nuls_asks_for_the_flag(parse, data):
    with pytest.raises(Failure, match="needs -0"):
        parse(data, arguments)


@pytest.mark.parametrize("end", [b"", b"\0", b"\0\0", b"\0\r\n"])
@pytest.mark.parametrize("mark", [b"", "".encode("utf-8-sig")])
def test_between_nuls_a_line_end_is_part_of_the_name(parse, mark, end):
    names = [b".", b"a\nb\r\n", b"\xff\xfe"]
    assert parse(mark + b"\0".join(names) + end, nul_separated) == list(enumerate(names, 1))


@pytest.mark.parametrize("read", [commands, arguments])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_lines_that_end_in_cr_may_have_a_final_newline(parse, read, end):
    assert [entry.text for entry in parse(b"a\rb\rc" + end, read)] == [b"a", b"b", b"c"]


@pytest.mark.parametrize("text", ["false &&", "cat <<END\nx", "echo \\", "# c\nif true; then"])
def test_between_nuls_too_a_command_must_be_whole(text):
    done = cli("batch", "-0", input=f"echo a\0{text}\0echo guarded\0".encode())
    assert (done.returncode, done.stdout) == (125, b"") and b"line 2" in done.stderr


def test_between_nuls_a_command_may_span_lines():
    done = cli(
        "batch",
        "-0",
        "--json",
        input=b"# only this\0cd / # there\ntrue\0true &&\ncat <<END\nx\nEND\0",
    )
    assert done.returncode == 0 and b'"x\\n"' in done.stdout


@pytest.mark.parametrize("blank", [b"\n \n", b"\n\t", b"\r \r", b"\r\n\r\n  \r\n"])
@pytest.mark.parametrize("lines", [[b"a"], [b"a", b"b"]])
def test_blank_lines_at_the_end_join_no_argument(parse, lines, blank):
    assert [entry.text for entry in parse(b"\r".join(lines) + blank, arguments)] == lines
