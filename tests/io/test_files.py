"""Files behave as their user believes."""

import codecs
import gzip
import io
import lzma
import os
import socket
import tempfile
from pathlib import Path

import anyio
import pytest

import aiochild
from aiochild import PIPE, run_sync, shell
from tests.support import in_host

BOTH = shell("echo one; echo two >&2; echo three")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["absolute", "dots", "symlink", "hard link", "open file"])
def other_name(request):
    """Another way to name the file `log`."""
    if request.param == "open file":
        with open("log", "a+") as file:
            yield file
        return
    if request.param == "symlink":
        os.symlink("log", "other")
    elif request.param == "hard link":
        Path("log").touch()
        os.link("log", "other")
    names = {"absolute": Path("log").absolute(), "dots": Path("..", Path.cwd().name, "log")}
    yield names.get(request.param, Path("other"))


def test_two_names_for_one_output_keep_both_streams_in_order(other_name):
    run_sync(BOTH, stdout=Path("log"), stderr=other_name)
    assert Path("log").read_text() == "one\ntwo\nthree\n"


def test_two_opens_of_one_file_keep_both_streams_in_order():
    with open("log", "w") as one, open("log", "w") as other:
        run_sync(BOTH, stdout=one, stderr=other)
    assert Path("log").read_text() == "one\ntwo\nthree\n"


@pytest.mark.asyncio
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
async def test_an_input_is_not_emptied_by_being_an_output_too(other_name, stream):
    Path("log").write_text("b\na\n")
    for call in (aiochild.run, aiochild.pipeline):
        for output in (Path("log"), [PIPE, Path("log")]):
            with pytest.raises(ValueError, match="both stdin and an output"):
                await call(["sort"], stdin=other_name, **{stream: output})
    with open("log") as file, pytest.raises(ValueError, match="both input and an output"):
        await aiochild.run(["sort"], input=file, stdout=Path("log"))
    assert Path("log").read_text() == "b\na\n"
    assert run_sync(["cat"], stdin=Path("/dev/null"), stdout=Path("/dev/null")).ok


@pytest.mark.parametrize("wrap", [lambda file: file, lambda file: [PIPE, file]])
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_what_was_written_first_comes_first(stream, wrap):
    with open("log", "w") as file:
        file.write("header\n")
        run_sync(shell("echo body; echo body >&2"), **{stream: wrap(file)})
        file.write("footer\n")
    assert Path("log").read_text() == "header\nbody\nfooter\n"


@pytest.mark.parametrize("mode", ["r", "rb", "r+b"])
def test_stdin_goes_on_from_where_its_reader_is(mode):
    Path("in").write_text("header\nbody\n")
    with open("in", mode) as file:
        file.readline()
        assert run_sync(["cat"], stdin=file).stdout == b"body\n"
        file.seek(0)
        assert run_sync(["cat"], stdin=file).stdout == b"header\nbody\n"


@pytest.mark.parametrize("library", [gzip, lzma])
@pytest.mark.parametrize("kind", ["b", "t"])
def test_a_file_that_compresses_is_not_its_descriptor(library, kind):
    with library.open("archive", f"w{kind}") as file:
        run_sync(["echo", "é"], stdout=file)
    assert library.decompress(Path("archive").read_bytes()) == "é\n".encode()
    with library.open("archive", f"r{kind}") as file:
        assert run_sync(["cat"], stdin=file, text=True).stdout == "é\n"


@pytest.mark.asyncio
async def test_leaving_a_block_does_not_cut_a_stdin_that_we_copy():
    data = bytes(500_000)
    async with aiochild.spawn(["wc", "-c"], stdin=io.BytesIO(data), stdout=Path("out")) as child:
        assert child.stdin is None
    assert int(Path("out").read_text()) == len(data)


def test_a_file_that_encodes_or_overrides_write_is_not_its_descriptor():
    class Shouting(io.FileIO):
        def write(self, data):
            return super().write(data.upper())

    with Shouting("loud", "w") as loud, open("wide", "wb") as wide:
        run_sync(
            shell("echo a; echo b >&2"), stdout=loud, stderr=codecs.getwriter("utf-16-le")(wide)
        )
    assert (Path("loud").read_bytes(), Path("wide").read_bytes()) == (b"A\n", b"b\0\n\0")


@pytest.mark.parametrize(
    "make", [tempfile.TemporaryFile, tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile]
)
def test_a_plain_file_is_given_to_the_child_itself(make):
    with make(mode="w+") as file:
        assert run_sync(shell("test -f /dev/stdout && echo a"), stdout=file).stdout_size is None
        file.seek(0)
        assert file.read() == "a\n"


@pytest.mark.parametrize("option", ["stdin", "stdout", "stderr", "pass_fds", "input"])
def test_what_is_closed_is_named(option):
    with open("log", "w+") as file, socket.socket() as connection, io.StringIO() as memory:
        pass
    for closed in (file, memory) if option == "input" else (file, memory, connection):
        with pytest.raises(ValueError, match=f"{option} is (a )?closed"):
            run_sync(["true"], **{option: [closed] if option == "pass_fds" else closed})


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_a_file_or_list_of_short_lines_is_written_in_large_pieces(mode):
    def writes():
        return int(Path("/proc/thread-self/io").read_text().split()[7])

    if not Path("/proc/thread-self/io").exists():
        pytest.skip("this kernel does not count writes")
    Path("in").write_text("header\n" + "a\n" * 50_000)
    with open("in", mode) as file:
        next(file)
        for source in (file, ["a\n"] * 50_000):
            before = writes()
            assert run_sync(["wc", "-l"], input=source).stdout == b"50000\n"
            assert writes() - before < 500


@pytest.mark.parametrize("first", [0, 1])
def test_a_list_and_another_name_for_its_file_lose_nothing(other_name, first):
    one, other = [Path("log"), other_name][:: 1 if first else -1]
    run_sync(BOTH, stdout=[PIPE, one, other], stderr=other)
    assert sorted(Path("log").read_text().split()) == ["one", "three", "two"]


@pytest.mark.asyncio
async def test_a_later_stage_or_job_does_not_empty_the_log(other_name):
    stages = shell("echo first >&2"), *[["cat"]] * 5, shell("cat; echo last")
    await aiochild.pipeline(*stages, stdout=[PIPE, Path("log")], stderr=other_name)
    assert Path("log").read_text() == "first\nlast\n"
    jobs = [["echo", "1"], aiochild.Job(["echo", "2"], stdout=other_name), ["echo", "3"]]
    async with aiochild.run_many(jobs, limit=1, stdout=Path("log")) as finished:
        assert [job.error async for job in finished] == [None] * 3
    assert Path("log").read_text() == "1\n2\n3\n"


def test_a_proxy_that_only_passes_calls_on_is_its_descriptor():
    with os.popen("cat >out", "w") as sink, os.popen("echo a") as source:
        assert run_sync(["cat"], stdin=source, stdout=sink).stdout_size is None
    assert Path("out").read_text() == "a\n"


@pytest.mark.anyio
async def test_an_async_file_is_as_the_file_that_it_wraps():
    async with await anyio.open_file("log", "w") as log, anyio.wrap_file(gzip.open("z", "w")) as z:
        await log.write("header\n")
        await aiochild.run(BOTH, stdout=log, stderr=z)
    assert Path("log").read_text() == "header\none\nthree\n"
    assert gzip.decompress(Path("z").read_bytes()) == b"two\n"


@pytest.mark.parametrize("option", ["stdin", "stdout"])
def test_a_codecs_wrapper_on_a_stalled_pipe_does_not_outlast_the_timeout(option):
    in_host(f"""
        import codecs
        signal.alarm(20)
        reader, writer = (open(*pair) for pair in zip(os.pipe(), ("rb", "wb")))
        with reader, writer:
            file = codecs.getwriter("utf-8")(writer)
            if {option == "stdin"}:
                file = codecs.getreader("utf-8")(reader)
            try:
                aiochild.run_sync(shell("cat; yes"), timeout=0.1, {option}=file)
            except aiochild.ChildTimeout:
                sys.exit()
        sys.exit("no timeout")
    """)


def test_a_codecs_wrapper_that_is_not_for_text_is_written_through():
    with open("out", "wb") as file:
        run_sync(["printf", "ab"], stdout=codecs.getwriter("hex")(file))
    assert Path("out").read_bytes() == b"6162"


def test_an_object_that_changes_what_it_reads_is_not_bypassed():
    class Lines(io.StringIO):
        def __next__(self):
            return super().__next__().upper()

    class Proxy:
        def __init__(self, file):
            self._file = file

        def __getattr__(self, name):
            return getattr(self._file, name)

        def read(self, size):
            return self._file.read(size).upper()

    assert run_sync(["cat"], input=Lines("a\nb\n")).stdout == b"A\nB\n"
    assert run_sync(["cat"], stdin=Proxy(io.BytesIO(b"a\nb\n"))).stdout == b"A\nB\n"


def test_a_codecs_file_with_a_write_of_its_own_is_written_through():
    class Loud(codecs.StreamReaderWriter):
        def write(self, text):
            super().write(text.upper())

    with open("out", "wb") as file:
        loud = Loud(file, codecs.getreader("utf-8"), codecs.getwriter("utf-8"))
        run_sync(["echo", "a"], stdout=loud)
    assert Path("out").read_bytes() == b"A\n"


def test_what_a_codecs_reader_has_read_ahead_reaches_the_child():
    Path("in").write_bytes(b"head\nbody\n")
    with codecs.getreader("utf-8")(open("in", "rb")) as file:
        file.readline()
        assert run_sync(["cat"], stdin=file).stdout == b"body\n"


def test_a_subclass_that_iterates_as_usual_is_read_in_large_pieces():
    class Counting(io.BytesIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    sizes = []
    assert run_sync(["wc", "-l"], input=Counting(b"a\n" * 1000)).stdout == b"1000\n"
    assert len(sizes) == 2
