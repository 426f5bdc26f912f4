"""A batch file as people save it."""

import os
import re
import subprocess

import pytest
from hypothesis import given, settings, strategies

from aiochild._cli import shell_lines
from aiochild._cli.batchfile import arguments, commands, nul_separated
from aiochild._cli.exits import Failure
from tests.cli.support import cli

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
        ("/dev/zero", "/dev/zero, line 1: a NUL byte"),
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
        "cd build",
        "n=1",
        "for n in 1 2; do echo $n; done",
        "echo $n",
    ]
    assert [entry.text.decode() for entry in parse("\n".join(lines).encode())] == lines
    assert not (tmp_path / "ran").exists()


PIECES = [*"a  '\"`$\\|&;<>(){}#!=2", "&&", "<<", "${a}", "if ", "do ", "a ", "a ", "'a'", '"a"']


@settings(max_examples=300)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=6).map("".join))
def test_no_line_skips_the_check_that_the_shell_would_fail(text):
    if shell_lines._PLAIN.fullmatch(line := f"a {text}".encode()):
        assert subprocess.run(["/bin/sh", "-n"], input=b"{ %s\n}" % line).returncode == 0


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
    done = cli("batch", "-0", "--json", input=b"# only this\0true &&\ncat <<END\nx\nEND\0")
    assert done.returncode == 0 and b'"x\\n"' in done.stdout


@pytest.mark.parametrize("blank", [b"\n \n", b"\n\t", b"\r \r", b"\r\n\r\n  \r\n"])
@pytest.mark.parametrize("lines", [[b"a"], [b"a", b"b"]])
def test_blank_lines_at_the_end_join_no_argument(parse, lines, blank):
    assert [entry.text for entry in parse(b"\r".join(lines) + blank, arguments)] == lines
