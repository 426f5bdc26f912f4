"""The C core: what it links to, and which system calls it really makes."""

import platform
import re
import runpy
import subprocess

import pytest

import aiochild
from tests.kernel.support import needs
from tests.support import ROOT, in_host

NATIVE = ROOT / "aiochild" / "_kernel" / "native"
Compiler = runpy.run_path(str(NATIVE / "compile.py"))["Compiler"]


@needs("nm")
@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="no trampoline")
def test_the_childs_code_calls_nothing_outside_itself_and_has_no_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-Werror -fstack-protector-all -D_FORTIFY_SOURCE=2")
    compiler = Compiler(tmp_path)
    joined = compiler.build("all.o", "-r", "-nostdlib", *compiler.child_objects())
    symbols = [line.split()[-2:] for line in subprocess.check_output(["nm", joined]).splitlines()]
    assert [b"T", b"ac_child_main"] in symbols
    assert [name for kind, name in symbols if kind not in b"TtRr"] == []


def test_the_self_test_passes_without_the_assembly(tmp_path, monkeypatch):
    """This is the build for other CPUs. Every other test runs the usual one."""
    monkeypatch.setenv("CFLAGS", "-Werror -O0 -DAC_PORTABLE")
    compiler = Compiler(tmp_path)
    objects = compiler.child_objects()
    program = compiler.with_core("self-test", objects, ROOT / "tests" / "kernel" / "self_test.c")
    shown = subprocess.check_output([program, compiler.keeper(objects)], text=True)
    assert shown.endswith("self-test passed\n")


@needs("strace")
def test_the_pidfd_from_clone3_goes_into_epoll(tmp_path, monkeypatch):
    monkeypatch.delenv("AIOCHILD_BACKEND", raising=False)
    if (
        aiochild.features().backend != "clone3"
        or subprocess.run(["strace", "-o/dev/null", "true"]).returncode
    ):
        pytest.skip("no clone3, or no ptrace")
    code = """
        async def main(): await run(["sleep", "0.05"])
        go(main)
    """
    in_host(code, prefix=["strace", "-o", tmp_path / "log"])
    log = (tmp_path / "log").read_text()
    clone = re.search(r"clone3\(\{flags=(\S+),.*=> \{pidfd=\[(\d+)\]\}", log)
    assert set(clone[1].split("|")) == {"CLONE_VM", "CLONE_PIDFD", "CLONE_CHILD_CLEARTID"}
    after = log[clone.end() :]
    assert re.search(rf"epoll_ctl\(\d+, EPOLL_CTL_ADD, {clone[2]},", after)
    assert after.count(f"waitid(P_PIDFD, {clone[2]},") <= 3
    assert not re.search(r"rt_sigaction\(SIGCHLD, \{|CLONE_THREAD", log) and "vfork" not in after
