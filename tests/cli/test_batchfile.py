"""A batch file as people save it."""

import os
import re

import pytest

from aiochild._cli.batchfile import load
from aiochild._cli.exits import Failure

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
    def parse(data):
        (tmp_path / "jobs").write_bytes(data)
        return load(str(tmp_path / "jobs"))

    return parse


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_commands(parse, form):
    assert [entry.script for entry in parse(FORMS[form])] == EXPECTED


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
        load(path)
