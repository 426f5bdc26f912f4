"""Finds the lines of a batch file that, each run by itself, would not do what was meant."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._api.run import run_sync

# Indentation, the no-break spaces of a web page, and the marks of files that were joined.
_MARGIN = re.compile(rb"\A(?:\s|\xc2\xa0|\xef\xbb\xbf)+")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
# CR, NEL, and Unicode's line and paragraph separators: an editor may show a new line there.
_BREAK = rb"(?:\r|\xc2\x85|\xe2\x80[\xa8\xa9])"
_INNER_BREAK = re.compile(rb"%s(?!\s|%s|\Z)|\r" % (_BREAK, _BREAK))
_QUOTED_OR_COMMENT = re.compile(rb"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<![^\s;&|()])(#.*)""")

# Most lines are plain words and operators, and need no shell to say that they are whole.
_VARIABLE = rb"\$\{\w+\}|\$(?![({'\[])"
_QUOTED = rb"""\\.|'[^']*'|"(?:[^"`$\\]|\\.|%s)*+\"""" % _VARIABLE
_WORD = rb"""(?!#)(?:[^\s'"`$\\|&;<>()\[\]]|%s|%s)++""" % (_QUOTED, _VARIABLE)
_RESERVED = rb"[!{}]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time"
_RESERVED += rb"|until|while"
_SIMPLE = rb"(?!(?:%s)(?![\w.-]))%s(?: *+(?:>>|[<>]&?)? *+%s)*+" % (_RESERVED, _WORD, _WORD)
_PLAIN = re.compile(rb"%s(?: *+(?:&&|\|\|?|;) *+%s)*+" % (_SIMPLE, _SIMPLE))


def trim(line: bytes) -> bytes:
    line = _MARGIN.sub(b"", line).rstrip(b"\r\n")
    script = line.rstrip()
    return line[: len(script) + 1] if _ends_in_escape(script) else script  # an escaped space


def is_command(line: bytes) -> bool:
    return bool(line) and not line.startswith(b"#")


def first_fault(lines: Sequence[bytes]) -> tuple[int, str] | None:
    """The number of a trimmed line, and what is wrong with it."""
    for number, line in enumerate(lines, 1):
        if cause := _not_one_line(line) or (is_command(line) and not_whole(line, "on one line")):
            return number, cause
    return None


def _not_one_line(line: bytes) -> str | None:
    if _CONTROL.search(line) and line.decode(errors="ignore").encode() != line:
        return "bytes that are not text: this is a binary file"
    if _INNER_BREAK.search(line):
        unquoted = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or b"_", line)
        if found := _INNER_BREAK.search(unquoted):
            name = "a CR" if found[0] == b"\r" else f"U+{ord(found[0].decode()):04X}"
            return f"mixed line ends, with {name} inside this line: use one kind, or quote it"
    return None


def not_whole(line: bytes, where: str) -> str | None:
    if _ends_in_escape(line):
        return f"it ends in a backslash, but a command must fit {where}"
    # The braces catch a here-document, which the end of the input would close in silence.
    if _PLAIN.fullmatch(line) or _syntax_error(b"{ :\n%s\n}" % line) is None:
        return None
    cause = _syntax_error(line) or "a here-document is left open"
    return f"it is not a whole command, and a command must fit {where} ({cause})"


def _syntax_error(script: bytes) -> str | None:
    # On stdin, since dash before 0.5.11 runs the script of `-n -c`.
    done = run_sync(["/bin/sh", "-n"], input=script, check=False)
    if done.ok:
        return None
    return done.stderr.decode(errors="replace").partition("\n")[0].rpartition(": ")[2]


def _ends_in_escape(script: bytes) -> bool:
    return (len(script) - len(script.rstrip(b"\\"))) % 2 == 1
