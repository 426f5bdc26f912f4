"""However the output is cut into chunks, each sink gives the same result. Seeded.

A real pipe cannot be made to cut where we like, so these feed the sinks directly.
"""

import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiochild._io.buffer import Buffer
from aiochild._io.capture import Capture
from aiochild._io.delivery import FunctionSink, ObjectSink
from aiochild._io.files import FileSink
from aiochild._io.lines import Cutter, LineSplitter
from aiochild._io.search import Search
from aiochild._loops.blocking import BlockingLoop
from aiochild._loops.scope import Scope

thorough = settings(max_examples=150)
texts = st.text("ab\r\n\0é表😀", max_size=40)
cuts = st.lists(st.integers(1, 7), min_size=1, max_size=5)
encodings = st.sampled_from(["utf-8", "utf-16", "utf-16-be", "utf-32", "gb18030", "utf-8-sig"])
line_ends = st.sampled_from(["\n", "\r\n", "\0", "\r", "\0\n", "表\n", "😀"])


def chunks_of(data, sizes):
    while data:
        size, *sizes = *sizes, sizes[0]
        yield data[:size]
        data = data[size:]


def reference_lines(text, ends, keepends=False):
    end = "\r\n|" * ({"\r", "\n"} <= set(ends)) + f"[{ends}]"
    pairs = re.findall(f"([^{ends}]*)({end}|\\Z)", text)
    return [line + mark * keepends for line, mark in pairs if line or mark]


def pour(make_sink, chunks):
    async def main():
        sink = make_sink(scope)
        for chunk in chunks:
            sink.write(chunk)
            await loop.checkpoint()
        sink.end()
        await scope.until(lambda: not sink.is_busy)

    scope = Scope(loop := BlockingLoop())
    loop.run(main())


@thorough
@given(st.binary(max_size=60), cuts, st.integers(0, 30), st.sampled_from(["head", "tail", "ends"]))
def test_a_capture_of_bytes(data, sizes, limit, keep):
    capture = Capture(buffer := Buffer(), limit, keep)
    for chunk in chunks_of(data, sizes):
        buffer.write(chunk)
        if len(chunk) == 3:
            capture.cut()  # as when a `collect` is cancelled
    head = {"head": limit, "tail": 0, "ends": limit // 2}[keep]
    gap = b"\n[... %d bytes omitted ...]\n" % (len(data) - limit) if keep == "ends" else b""
    cut = data[:head] + gap + data[len(data) - limit + head :]
    assert capture.value("strict") == (data if len(data) <= limit else cut)


@thorough
@given(texts, encodings, cuts, st.integers(0, 40), st.sampled_from(["head", "tail", "ends"]))
def test_no_cut_splits_a_character(text, encoding, sizes, limit, keep):
    data, values = text.encode(encoding), []
    for chunks in ([data], chunks_of(data, sizes)):
        capture = Capture(buffer := Buffer(), limit, keep)
        capture.decode_as(encoding)
        for chunk in chunks:
            buffer.write(chunk)
            capture.cut()
        values.append(capture.value("strict"))
    assert values[0] == values[1]
    if len(data) <= limit:
        assert values[0] == text
        return
    head, tail = (values[0], "") if keep == "head" else ("", values[0])
    if keep == "ends":
        head, omitted, tail = re.split(r"\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n", values[0])
        assert encoding != "utf-8" or len((head + tail).encode()) + int(omitted) == len(data)
    assert text.startswith(head) and text.endswith(tail)
    assert limit - 8 < len((head + tail).encode(encoding)) <= limit + 4


@thorough
@given(texts, line_ends, cuts, st.booleans(), st.integers(0, 5))
def test_the_splitter_of_a_stream(text, ends, sizes, keepends, taken):
    def split(most=None):
        splitter, lines = LineSplitter(ends, text=False, keepends=keepends, most=999), []
        chunks = chunks_of(text.encode(), sizes)
        for chunk in chunks:
            splitter.feed(chunk)
            while splitter.ready and len(lines) != most:
                lines.append(splitter.ready.pop().decode())
            if len(lines) == most:
                return lines, (splitter.give_back() + b"".join(chunks)).decode()
        splitter.finish()
        return lines + [line.decode() for line in splitter.ready], ""

    assert split()[0] == reference_lines(text, ends, keepends)
    lines, rest = split(taken)
    assert "".join(lines) + rest == text if keepends else text.endswith(rest)


@thorough
@given(texts, st.none() | encodings, line_ends, cuts)
def test_functions_objects_and_files(tmp_path_factory, text, encoding, ends, sizes):
    data, chunks, lines, memory = text.encode(encoding or "utf-8"), [], [], io.StringIO(newline="")
    path = tmp_path_factory.getbasetemp() / "poured"

    def to_file(scope):
        with open(path, "wb") as file:
            (sink := FileSink(scope, "stdout")).open_descriptor(file.fileno())
        return sink

    for make_sink in (
        lambda scope: FunctionSink(scope, chunks.append, Cutter(encoding, "strict")),
        lambda scope: FunctionSink(scope, lines.append, Cutter(encoding, "strict", ends)),
        lambda scope: ObjectSink(scope, "stdout", memory, encoding, "strict"),
        to_file,
    ):
        pour(make_sink, chunks_of(data, sizes))
    assert "".join(chunks) == text if encoding else b"".join(chunks) == data
    assert [line if encoding else line.decode() for line in lines] == reference_lines(text, ends)
    assert (memory.getvalue(), path.read_bytes()) == (text, data) and all(chunks)


@pytest.mark.parametrize(
    "pattern", ["é表", b"\r\n", re.compile("(?<=a)b+😀"), re.compile(rb"^a\0")]
)
@given(texts, st.sampled_from([0, 9000]), cuts)
def test_a_search(pattern, text, padding, sizes):
    data, search = ("." * padding + text).encode(), Search(loop := BlockingLoop(), pattern)
    chunks = [data[:padding], *chunks_of(data[padding:], sizes)]
    whole = data.decode() if isinstance(search.pattern.pattern, str) else data

    async def feed():
        return [await search.feed(chunk) for chunk in chunks]

    assert any(loop.run(feed())) == bool(search.pattern.search(whole))
