"""The seccomp programs, run by a small interpreter, so that each CPU's is tested on any machine."""

import errno
import os
import re
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiochild._kernel.sandbox import bpf, calls, filter
from aiochild._kernel.sandbox.bpf import ALLOW, Arg, Rule, refuse
from aiochild._kernel.sandbox.policy import Gap, Policy
from tests.sandbox.support import needs

X86 = calls.CPUS["x86_64"]
MISSING, KILLED = refuse(errno.ENOSYS), 0x80000000


def verdict(program, abi, number, *arguments):
    data = struct.pack("<II7Q", number, abi, 0, *(*arguments, 0, 0, 0, 0, 0, 0)[:6])
    instructions, at, held = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        code, if_true, if_false, value = instructions[at]
        at += 1
        match code:
            case 0x06:
                return value
            case 0x20:
                (held,) = struct.unpack_from("<I", data, value)
            case 0x54:
                held &= value
            case 0x05:
                at += value
            case 0x15 | 0x35:
                at += if_true if (held == value if code == 0x15 else held >= value) else if_false


def holds(condition, arguments):
    half = arguments[condition.position] >> 32 * condition.high
    return (half & condition.mask == condition.value) == condition.equal


NAMES = st.sampled_from(["open", "ioctl", "kill", "clone3", "fchmodat2", "file_setattr"])
SMALL = st.integers(0, 2)
CONDITIONS = st.builds(
    Arg, SMALL, SMALL, st.sampled_from([1, 2**32 - 1]), st.booleans(), st.booleans()
)
RULES = st.builds(
    lambda call, error, conditions: Rule(call, refuse(error), *conditions),
    NAMES,
    st.integers(1, 99),
    st.lists(CONDITIONS, max_size=3),
)
ARGUMENTS = st.lists(
    st.builds(lambda low, high: high << 32 | low, SMALL, SMALL), min_size=3, max_size=3
)


@given(st.lists(RULES, min_size=5, max_size=60), st.lists(st.tuples(NAMES, ARGUMENTS), min_size=10))
def test_a_calls_first_matching_rule_wins(rules, trials):
    program = bpf.compile_rules(rules, X86)
    for name, arguments in trials:
        matching = [
            answer
            for call, answer, conditions in rules
            if call == name and all(holds(each, arguments) for each in conditions)
        ]
        assert verdict(program, X86.abi, X86.numbers[name], *arguments) == [*matching, ALLOW][0]


def test_a_table_may_be_longer_than_a_branch_can_reach():
    names = sorted(X86.numbers)
    rules = [
        Rule(name, refuse(1 + index), Arg(0, n)) for index, name in enumerate(names) for n in (1, 2)
    ]
    program = bpf.compile_rules(rules, X86)
    assert len(program) > 8 * 600
    for index, name in enumerate(names):
        answers = [verdict(program, X86.abi, X86.numbers[name], n) for n in (2, 3)]
        assert answers == [refuse(1 + index), ALLOW]


def strict(abi, refused):
    paths = dict.fromkeys(["write", "read_only", "hide", "private"], ())
    return Policy(
        "strict",
        abi,
        read=None,
        network=False,
        audit=False,
        supervised=Gap(0),
        refused=refused,
        **paths,
    )


@pytest.mark.parametrize("machine", calls.CPUS)
def test_the_strictest_program_on_each_cpu(machine):
    cpu, program = calls.CPUS[machine], filter.program(strict(1, ~Gap(0)), machine)

    def answer(name, *arguments):
        return verdict(program, cpu.abi, cpu.numbers[name], *arguments)

    assert answer("fchmodat") == answer("kill", 7, 9) == refuse(errno.EPERM)
    assert answer("socket", 2, 1) == answer("socket", 1, 1) == refuse(errno.EACCES)
    assert answer("ioctl", 0, 1 << 32 | 0x5412) == refuse(errno.EACCES)  # The kernel reads an int.
    assert answer("prlimit64", 7, 0, 1 << 32) == refuse(errno.EACCES)
    assert answer("kill", 7, 0) == answer("socketpair", 1, 0x80001) == ALLOW
    assert answer("ioctl", 0, 0x5401) == answer("ioctl", 0, 0x40049409) == answer("openat") == ALLOW
    new_mounts, no_mounts = 0x20000, 0x100000
    assert answer("unshare", new_mounts) == ALLOW
    assert answer("unshare", new_mounts | no_mounts) == refuse(errno.EINVAL)
    unreviewed = (337, 423, 470, 1000, 0x40000000 + 41, 2**32 - 1)
    assert {verdict(program, cpu.abi, number) for number in unreviewed} == {MISSING}
    assert verdict(program, 0x40000003, 1) == KILLED  # i386


@needs("cc")
def test_the_numbers_are_those_of_the_systems_headers():
    """Every CPU has the generic header, which is aarch64's."""
    for machine, header in (
        (os.uname().machine, "asm/unistd.h"),
        ("aarch64", "asm-generic/unistd.h"),
    ):
        numbers = calls.CPUS[machine].numbers
        source = f"#define __ARCH_WANT_RENAMEAT\n#include <{header}>\n"
        source += "".join(f"'{name}' __NR_{name}\n" for name in numbers)
        expanded = subprocess.check_output(["cc", "-E", "-P", "-"], input=source, text=True)
        known = {name: int(number) for name, number in re.findall(r"'(\w+)' (\d+)", expanded)}
        assert len(known) > 50 and known == {name: numbers[name] for name in known}
