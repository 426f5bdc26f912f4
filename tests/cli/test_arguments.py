"""Flags, units and help."""

import math
import re
import signal
from argparse import ArgumentTypeError

import pytest

from aiochild._cli import arguments, units
from aiochild._cli.exits import Failure
from tests.cli.support import cli
from tests.support import ROOT


def test_durations():
    texts = ["1.5", ".5", "2.", "1e2", "250ms", "90s", "2m", "1h", "1d"]
    assert [units.duration(t) for t in texts] == [1.5, 0.5, 2, 100, 0.25, 90, 120, 3600, 86400]
    assert {units.duration(text) for text in ["0", "0.0s", "inf", "1e999"]} == {math.inf}


def test_sizes():
    texts = ["100", "100B", "64k", "512M", "512MB", "512MiB", "1.5G", "1T", "0"]
    expected = [100, 100, 2**16, 2**29, 2**29, 2**29, 1.5 * 2**30, 2**40, math.inf]
    assert [units.size(text) for text in texts] == expected


def test_signals():
    texts = ["TERM", "sigint", "Hup", "9", "RTMIN+1"]
    assert [units.signal_number(text) for text in texts] == [15, 2, 1, 9, signal.SIGRTMIN + 1]


@pytest.mark.parametrize("parse", [units.signal_number, units.duration, units.size, units.count])
def test_a_bad_value_is_named(parse):
    for text in ["", "-1", "nan", "1x", "1,5", "1 m", "m", "1h30m", "1_0", "\u0663", "1\n"]:
        with pytest.raises(ArgumentTypeError, match=re.escape(repr(text))):
            parse(text)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "choose a command"),
        (["walk"], "invalid choice"),
        (["run"], "no command to run"),
        (["run", "--"], "no command to run"),
        (["run", "--stat", "true"], "unknown argument '--stat' (see 'aiochild run --help')"),
        (["run", "-t", "soon", "true"], "-t/--timeout: 'soon' is not a duration such as"),
        (["run", "--memory", "lots", "true"], "--memory: 'lots' is not a size such as"),
        (["run", "-s", "0", "true"], "--signal: '0' is not a signal such as"),
        (["run", "--foreground", "true"], "unknown argument '--foreground'"),
        (["run", "--max-processes", "0", "true"], "--max-processes: '0' is not a whole number"),
        (["run", "--write", "/no/such", "true"], "--write: '/no/such': No such file"),
        (["run", "--leftovers", "keep", "true"], "--leftovers: invalid choice"),
        (["run", "--allow", "https://example.org", "true"], "is not a host such as example.org"),
        (["run", "--allow", "example.org", "--network", "true"], "not allowed with argument"),
        (["run", "--hide", "", "true"], "--hide: the path is empty"),
        (["batch", "--cgroup", "/no/such"], "--cgroup: '/no/such': No such file"),
        (["batch", "--retries", "some"], "--retries: 'some' is not a whole number from 0"),
        (["batch", "--tag", "--json"], "--json: not allowed with argument --tag"),
        (["batch", "names", "--"], "no command after --"),
        (["batch", "-j", "0"], "-j: '0' is not a whole number"),
        (["batch", "--fail"], "unknown argument '--fail'"),
        (["batch", "one", "two"], "unknown argument 'two'"),
    ],
)
def test_usage_errors(argv, message):
    with pytest.raises(Failure, match=re.escape(message)) as info:
        arguments.parse(argv)
    assert info.value.code == 125


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_what_follows_the_program_is_its_own(separator):
    argv = ["git", "--help", "-t", "--", "--stats", "--", ""]
    options = arguments.parse(["run", "-t", "1", *separator, *argv])
    assert (options.argv, options.timeout, options.stats) == (argv, 1, False)


@pytest.mark.parametrize(
    ("words", "file", "template"),
    [
        ("-k -- gzip -k -- {}", None, "gzip -k -- {}"),
        ("names -0 -- true", "names", "true"),
        ("-- true", None, "true"),
        ("-- ./script", None, "./script"),
        ("-- names", None, "names"),
        ("./-names", "./-names", ""),
    ],
)
def test_two_dashes_begin_a_template(tmp_path, monkeypatch, words, file, template):
    monkeypatch.chdir(tmp_path)
    for name, mode in [("true", 0o644), ("names", 0o644), ("script", 0o755)]:
        (tmp_path / name).touch(mode)
    options = arguments.parse(["batch", *words.split()])
    assert (options.file, options.template) == (file, template.split())


@pytest.mark.parametrize("subcommand", ["run", "batch", "doctor"])
def test_every_flag_in_the_help_is_documented(subcommand, capsys):
    with pytest.raises(SystemExit) as info:
        arguments.parse([subcommand, "--help"])
    flags = re.findall(r"(?:^  |, )(--?[a-z0-][a-z-]*)", capsys.readouterr().out, re.MULTILINE)
    page = (ROOT / "docs/command-line.md").read_text()
    assert info.value.code == 0 and flags
    assert [flag for flag in flags if f"`{flag}" not in page] == []


@pytest.mark.parametrize("words", [[], ["run"], ["batch"], ["doctor"]])
def test_the_short_flag_shows_the_help_too(words, capsys):
    with pytest.raises(SystemExit) as info:
        arguments.parse([*words, "-h"])
    assert info.value.code == 0
    assert capsys.readouterr().out.startswith(" ".join(["usage: aiochild", *words]))


def test_version():
    done = cli("--version")
    assert done.returncode == 0 and re.fullmatch(rb"aiochild \d\S+\n", done.stdout)
