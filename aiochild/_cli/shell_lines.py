"""Finds the lines of a batch file that would not do what they seem to, each in its own shell.

Every question of syntax goes to `/bin/sh`, which is the shell that will run the lines.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._api.run import run_sync
from .exits import Failure

# A shell parses a whole list before it runs the list's first command, which here is `return`.
# So the script is parsed and never run. Each `eval` is an input of its own, so one script cannot
# close what another left open. The brackets make a script of many lines into one list, and they
# catch a here-document, which the end of the input would otherwise close in silence. They are of
# two kinds, so that one stray bracket in the script cannot end the list.
_PARSER = b'parse() { eval "return 0; { ( :\n$1\n) }"; }\n'

# CR, NEL, and Unicode's line and paragraph separators: an editor may show a new line at each.
_BREAK = rb"(?:\r|\xc2\x85|\xe2\x80[\xa8\xa9])"
_INNER_BREAK = re.compile(rb"(?<!\\)(?:%s(?!\s|%s|\Z)|\r)" % (_BREAK, _BREAK))
_BOTH_STREAMS = re.compile(rb"(?<!&)&>")
# A syntax error, unless it is quoted. Put in place of some text, it shows whether that text is.
_ERROR_UNLESS_QUOTED = b"&;"

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# Commands that change their shell and do nothing else. Bare, most of them print something.
_SETTING = re.compile(
    r"(cd|pushd|popd)(?![^\s;]).*|(export|readonly|unset|alias|umask|source|\.)\s+[^-].*"
    r"|set\s+[-+]\w.*|ulimit\s.*\s(\d+|unlimited)"
)
_MAY_BE_A_SETTING = re.compile(rf"\s*(mkdir\s|{_ASSIGNMENT.pattern}|{_SETTING.pattern})")


class Fault(NamedTuple):
    line: int
    cause: str


class _Question(NamedTuple):
    """If the shell cannot parse `script`, the line has this fault."""

    script: bytes
    fault: Fault


def first_fault(lines: Sequence[tuple[int, bytes]], *, multiline: bool) -> Fault | None:
    """Checks numbered commands and comments. With `multiline`, a NUL ended each of them."""
    has_ampersand = any(b"&>" in text for _, text in lines)
    # bash redirects both streams at `&>`. To dash it is `&` and `>`, which cannot begin a line.
    misreads_ampersand = has_ampersand and _first_syntax_error([b"&>file"]) is not None
    where = "between two NULs" if multiline else "on one line"

    questions: list[_Question] = []
    fault = None
    for number, text in lines:
        if not multiline and (found := _INNER_BREAK.search(text)):
            name = "a CR" if found[0] == b"\r" else f"U+{ord(found[0].decode()):04X}"
            cause = f"mixed line ends, with {name} inside this line: use one kind, or quote it"
            # The newline ends a comment, in which such a line end would hide a command.
            script = _INNER_BREAK.sub(b"\n" + _ERROR_UNLESS_QUOTED, text)
            questions.append(_Question(script, Fault(number, cause)))
        if not multiline and text.startswith(b"#"):
            continue
        if ends_in_escape(text):
            fault = Fault(number, f"it ends in a backslash, but a command must fit {where}")
            break
        questions.append(_Question(text, Fault(number, "")))
        if misreads_ampersand and b"&>" in text:
            cause = "to /bin/sh, &> means to run in the background: write >FILE 2>&1"
            script = _BOTH_STREAMS.sub(_ERROR_UNLESS_QUOTED, text)
            questions.append(_Question(script, Fault(number, cause)))
        if _only_changes_its_shell(text.decode("latin-1")):
            cause = "it only changes its own shell, and the next line gets a new one: "
            fault = Fault(number, cause + "join the two, as in `cd build && make`")
            break

    if (index := _first_syntax_error([question.script for question in questions])) is None:
        return fault
    script, fault = questions[index]
    if fault.cause:
        return fault
    cause = f"it is not a whole command to /bin/sh, and a command must fit {where}"
    return Fault(fault.line, f"{cause} ({_complaint_about(script)})")


def ends_in_escape(text: bytes) -> bool:
    """Whether the last byte is a backslash that no other backslash escapes."""
    return (len(text) - len(text.rstrip(b"\\"))) % 2 == 1


def _first_syntax_error(scripts: Sequence[bytes]) -> int | None:
    """The index of the first script that is not whole commands. One shell parses them all."""
    if not scripts:
        return None
    calls = (b"parse '%s' || exit 2; echo\n" % each.replace(b"'", b"'\\''") for each in scripts)
    done = run_sync(["/bin/sh"], input=_PARSER + b"".join(calls), env={}, check=False)
    if done.returncode is None or done.returncode < 0:
        raise Failure("/bin/sh was killed while it checked the commands")
    return None if done.ok else len(done.stdout)  # It printed one newline for each good script.


def _complaint_about(script: bytes) -> str:
    """What the shell says of a bad script, without the brackets that `_PARSER` puts around it."""
    # On stdin, since dash before 0.5.11 runs the script of `-n -c`.
    done = run_sync(["/bin/sh", "-n"], input=script, env={}, check=False)
    if done.ok:
        return "a here-document is left open"
    return done.stderr.decode(errors="replace").partition("\n")[0].rpartition(": ")[2]


def _only_changes_its_shell(text: str) -> bool:
    """True for `cd build`, `n=1` or `mkdir build && cd build || exit`. In doubt, False."""
    if not _MAY_BE_A_SETTING.match(text):
        return False  # Most lines are spared shlex, which is slow.
    changes = False
    try:
        for operator, words in _commands_in(text):
            while words and _ASSIGNMENT.match(words[0]):
                del words[0]
            if not words or _SETTING.fullmatch(" ".join(words)):
                changes = True
            elif words[0] == "mkdir" and not changes:
                pass  # It prepares for a cd.
            elif (operator, words[0]) not in (("||", "exit"), ("||", "return")):
                return False
    except ValueError:  # shlex takes some nested quotes for open ones.
        return False
    return changes


def _commands_in(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each command's words, less those within `$(...)`, with the operator that precedes it."""
    # shlex would begin a comment within a word, and would pass over a newline.
    text = re.sub(r"(?<=\S)#", "_", text).replace("\n", "\n;")
    tokens = shlex.shlex(text, posix=True, punctuation_chars="();&|")
    tokens.whitespace_split = True
    tokens.quotes += "`"
    operator, depth = "", 0
    words: list[str] = []
    for token in tokens:
        if not token or token.strip("();&|"):
            if not depth:
                words.append(token)
            continue
        if "(" in token and not depth and not (words and words[-1].endswith("$")):
            raise ValueError("a subshell or a function")
        depth += token.count("(") - token.count(")")
        if not depth and not token.endswith(")"):
            if words:
                yield operator, words
            operator, words = token.lstrip("()"), []
    if words:
        yield operator, words
