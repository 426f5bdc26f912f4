"""A child's words, made safe to show in ours."""

from __future__ import annotations

_TAIL_LINES = 10
_TAIL_SIZE = 2000
_FEW = 5


def printable(text: str) -> str:
    """Escapes what could drive a terminal, forge a log line, or fail to encode."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_few(items: list[str]) -> str:
    rest = f", and {len(items) - _FEW} more" if len(items) > _FEW else ""
    return ", ".join(items[:_FEW]) + rest


def with_tail(message: str, stream: str, output: str | bytes | bytearray | None) -> str:
    """Ends the message with the last lines of a stream, if it has any."""
    end = (output or "")[-_TAIL_SIZE:]
    text = end if isinstance(end, str) else end.decode(errors="backslashreplace")
    lines = text.rstrip().split("\n")[-_TAIL_LINES:]
    shown = [printable(line.removesuffix("\r")) for line in lines if line]
    return "\n  ".join([f"{message}. Its {stream} ends with:", *shown]) if shown else message
