"""Real programs, with no more than `write=[work]`. tests/manual/sandboxed.py has slower ones."""

import sys
import textwrap

import pytest

from aiochild import Sandbox, run_sync, shell
from tests.sandbox.hosts import AS_WE_ARE, MECHANISMS, on_each_isolation_once, on_hosts
from tests.sandbox.support import needs

on_both_mechanisms_once = on_hosts(*MECHANISMS, roots=AS_WE_ARE)

GIT = (
    "git init -q . && echo 42 >f && git add f && "
    "git -c user.name=a -c user.email=a@example.org commit -qm m && git gc -q && git show HEAD:f"
)
MAKE = r"""
    echo 'int f(void); int main(void) { return f(); }' >a.c; echo 'int f(void) { return 42; }' >b.c
    printf 'p: a.o b.o\n\t$(CC) -o p a.o b.o\n' >Makefile; make -sj2 && ./p; echo $?
"""
COPY = """
    mkdir a b; echo x >a/f; ln -s f a/l; chmod 642 a/f; touch -d @42 a/f; chmod 555 a
    tar c a | tar xpC b && cp -a b/a c && test "$(stat -c %a c c/l c/f | xargs)" = '555 777 642' &&
    stat -c %Y c/f; chmod -R u+w .
"""


@on_both_mechanisms_once
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(GIT, id="git", marks=needs("git")),
        pytest.param(MAKE, id="make", marks=needs("cc", "make")),
        pytest.param(COPY, id="tar", marks=needs("tar")),
        pytest.param(
            "script -qc 'test -t 0 && printf 42' /dev/null; echo",
            id="script",
            marks=needs("script"),
        ),
    ],
)
def test_real_programs_work(work, script):
    result = run_sync(shell(script), cwd=work, sandbox=Sandbox(write=[work]))
    assert (result.stdout, result.stderr) == (b"42\n", b"")


@on_each_isolation_once
def test_a_large_sort_has_room_for_its_files():
    script = shell("seq 20000 | sort -rn -S 16K | sed -n 1p")
    assert run_sync(script, sandbox=Sandbox()).stdout == b"20000\n"


@needs("git")
@on_both_mechanisms_once
def test_git_works_with_a_list_to_read_and_sees_none_of_the_users_settings(work, outside):
    (outside / ".gitconfig").write_text("[http]\nextraHeader = secret\n")
    options = {"cwd": work, "extra_env": {"HOME": outside}, "sandbox": Sandbox([work], read=[])}
    assert run_sync(shell(f"{GIT}; ! git config http.extraHeader"), **options).stdout == b"42\n"


@on_both_mechanisms_once
def test_python_works_with_asyncio_and_each_kind_of_multiprocessing(work):
    code = """
        import multiprocessing
        if __name__ == "__main__":
            import asyncio, subprocess
            subprocess.run(["/bin/true"])
            async def main():
                child = await asyncio.create_subprocess_exec("echo", "-42", stdout=-1)
                return int((await child.communicate())[0])
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(abs, [asyncio.run(main())]))
    """
    (work / "main.py").write_text(textwrap.dedent(code))
    sandbox = Sandbox([work], read=[sys.prefix, sys.base_prefix])
    result = run_sync([sys.executable, "-S", "main.py"], cwd=work, sandbox=sandbox)
    assert (result.stdout, result.stderr) == (b"42\n" * 3, b"")
