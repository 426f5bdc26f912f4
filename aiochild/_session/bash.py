"""All that is particular to bash: how a fresh one takes up a saved state, runs a line, and saves.

A state is what a line's bash wrote, and a line may be hostile. So this process only splits a state
into its parts and quotes them. The next bash evaluates them, inside the sandbox.
"""

from __future__ import annotations

import os
import re
import string
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .._kernel.starter import SAVER_NUMBER, SCRIPT_NUMBER, STATE_NUMBER
from .._model.command import Command

MAX_STATE = 16 * 2**20

_FIRST, _LAST = b"state", b"end"  # the parts that show a state to be whole
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OPTION = re.compile(rb"[\w-]{1,64}")
# The last two are the resolver's, and a sandbox's `network` list sets them. /dev/tcp needs them.
_READ_BY_LIBC = ("PATH", "RES_OPTIONS", "LOCALDOMAIN")
_MOST_OPTIONS = 200
_MOST_DIRECTORIES = 10_000

# Bash makes these up if it is given none. A line may have unset them.
_MADE_UP = "HOME HOSTNAME HOSTTYPE IFS MACHTYPE OLDPWD OSTYPE PATH PS4 PWD SHELL SHLVL TERM"

# In the scripts, @ME@ is a name that no line uses. The variable of that name holds the line.
# @SIDE@ is the folder that has the side channels.
# `builtin` gets past a line's own functions, such as one named `cd`, and a backslash past aliases.

# After an `exit` in a function, the trap still sees that function's local variables. So each global
# is given the attribute -t, which means nothing, and whatever hides it without that is unset.
_EVERY_NAME = " ".join(f'"${{!{first}@}}"' for first in string.ascii_letters + "_")
_DROP_LOCALS = f"""
@ME@() {{
    builtin set -- {_EVERY_NAME}
    while (( $# )); do
        if [[ $1 != _ && $1 != FUNCNAME && ! -R $1 ]] && builtin declare -gt "$1"; then
            for _ in "${{FUNCNAME[@]}}"; do [[ ${{!1@a}} == *t* ]] || builtin unset -v "$1"; done
            builtin declare -g +t "$1"
        fi
        builtin shift
    done
}}
@ME@
"""

# Saves the state, and returns the status that the line left. The state's own `declare` commands
# cannot be told to get past a function, so a function of that name is dropped. So are the variables
# that mirror bash's tables, whose printed values may be stale. Some values of IFS make bash garble
# even a quoted array.
_SAVER = rf"""\builtin set +euvx -- "$?" "$SHELLOPTS" "$BASHOPTS"
\builtin shopt -u expand_aliases
builtin trap - DEBUG ERR RETURN
(( ${{#FUNCNAME[@]}} )) && builtin eval '{_DROP_LOCALS}'
[[ ${{@ME@_lent_cd-}} ]] && builtin unset -f cd
builtin unset -v @ME@ @ME@_is_nowhere @ME@_lent_cd BASH_EXECUTION_STRING BASH_ALIASES BASH_CMDS
builtin unset -f @ME@ declare
{{
    builtin printf '%s\0' {_FIRST.decode()} "$2" "$3"
    IFS=' ' builtin eval 'builtin printf "%s\0" "${{DIRSTACK[@]:-}}"'
    builtin unset -v DIRSTACK
    if [[ . -ef $PWD ]]; then builtin pwd -L; else builtin pwd -P || builtin echo "$PWD"; fi
    builtin printf '\0'; builtin umask
    builtin printf '\0'; builtin alias -p
    builtin printf '\0'; builtin declare -f
    builtin printf '\0'; builtin declare -p
    builtin printf '\0%s' {_LAST.decode()}
}} >|"@SIDE@/{STATE_NUMBER}"
@ME@_saved=1
builtin return "$1"
"""
# It runs after the line, which may have replaced the trap. The trap is for a line that exits.
_SAVE = rf'\builtin . "@SIDE@/{SAVER_NUMBER}" && \builtin :'
_TRAP = f"trap '{{ [[ ${{@ME@_saved-}} ]] || {_SAVE}; }} 2>/dev/null' EXIT"

# A shell whose directory was removed stays in it, where relative paths name nothing. To run the
# line in a parent instead could make an `rm -rf *` fatal. No path leads to a removed directory, so
# this enters another one that is gone: that of a process which has ended.
_ENTER_NOWHERE = "exec 3> >(read); cd /proc/$!; exec 3>&-; wait $!"
# From there, `cd ..` must lead to the parent of the directory that was removed.
_CD_FROM_NOWHERE = """
builtin declare -F cd || {
    cd() { if [[ ${1-}/ == ../* ]]; then set -- "${PWD%/*}/${1:3}"; fi; builtin cd "$@"; }
    @ME@_lent_cd=1
}
"""


class State(NamedTuple):
    """What persists from one line to the next."""

    cwd: bytes
    directories: tuple[bytes, ...]  # pushd's
    umask: bytes
    set_options: tuple[bytes, ...]
    shopt_options: tuple[bytes, ...]
    # Each of these is a script, as bash printed it.
    aliases: bytes
    functions: bytes
    variables: bytes
    # The session's own environment at the time, of which a sandbox sets parts, such as TMPDIR.
    given: Mapping[str, str]


def read_state(saved: bytes, given: Mapping[str, str]) -> State | None:
    """None unless `saved` is a whole state."""
    parts = saved.split(b"\0", _MOST_DIRECTORIES)
    if len(parts) < 10 or (parts[0], parts[-1]) != (_FIRST, _LAST):
        return None
    _, set_options, shopt_options, _top_of_stack, *stack = parts[:-6]
    pwd, umask, aliases, functions, variables, _ = parts[-6:]
    cwd = pwd.removesuffix(b"\n")
    if not cwd.startswith(b"/") or not variables:
        return None
    # With one of these a bash would run nothing, or no more than its first command.
    options = tuple(each for each in _options(set_options) if each not in (b"noexec", b"onecmd"))
    scripts = aliases, functions, variables
    return State(
        cwd, tuple(stack), umask.strip(), options, _options(shopt_options), *scripts, given
    )


def _options(names: bytes) -> tuple[bytes, ...]:
    return tuple(filter(_OPTION.fullmatch, names.split(b":", _MOST_OPTIONS)))


class Invocation(NamedTuple):
    """How to start the bash of one line."""

    shell: Command
    script: bytes  # which the shell reads first, from SCRIPT_NUMBER
    saver: bytes  # which it reads last, from SAVER_NUMBER


def invoke(
    program: bytes,
    given: Mapping[str, str],
    state: State | None,
    line: bytes,
    *,
    side_folder: str,
    saves: bool,
    has_pty: bool = False,
    notice: str = "",
) -> Invocation:
    """With no `state`, the shell begins as one that is started in the environment `given`.

    `notice` goes to the line's stderr first. The line is not among the shell's arguments, so it may
    be of any length, and `pkill -f` in it does not match the shell.
    """
    me = f"__aiochild_{os.urandom(4).hex()}"

    def own(text: str) -> bytes:
        return text.replace("@ME@", me).replace("@SIDE@", side_folder).encode()

    steps = [own(f"exec {SCRIPT_NUMBER}<&-; unset @ME@; @ME@=") + _quoted(line)]
    if saves:
        steps.append(own(_TRAP))
    if notice:
        steps.append(_say(os.fsencode(notice)))
    if has_pty:  # The terminal hangs up when the shell exits, on all that the line leaves running.
        steps.append(b"trap '' HUP")
    if state is None:
        steps.append(b"shopt -s expand_aliases")
        variables = dict(given)
    else:
        variables = _needed_at_exec(given)
        steps += _restoring(state, given, variables, own)
    run = 'builtin eval -- "$@ME@"'
    if state is not None and b"xtrace" in state.set_options:  # Only the line is to be traced.
        run = f"{{ {run} 2>&3 3>&-; }} 3>&2 2>/dev/null"
    # It is all one line, which bash parses before the line can define an alias.
    main = f"""mapfile -d '' -u {SCRIPT_NUMBER} @ME@; eval "$@ME@"; {run}"""
    if saves:
        main += f"; {{ {_SAVE}; }} 2>/dev/null"
    cwd = None if state is None else "/"  # The starter's directory may have been removed by now.
    argv = [b"bash", b"--norc", b"-c", own(main)]
    shell = Command(argv, executable=program, env=variables, cwd=cwd)
    return Invocation(shell, b"\n".join(steps), own(_SAVER))


def _needed_at_exec(given: Mapping[str, str]) -> dict[str, str]:
    """What finds and loads bash, and what bash passes on but cannot hold in a variable."""

    def is_needed(name: str) -> bool:
        is_variable = _NAME.fullmatch(name) or name.startswith("BASH_FUNC_")
        return name in _READ_BY_LIBC or name.startswith("LD_") or not is_variable

    needed = {name: value for name, value in given.items() if is_needed(name)}
    return {"SHELL": "bash", "HOME": "/", **needed}  # Without these two, bash looks its user up.


def _restoring(
    state: State,
    given: Mapping[str, str],
    at_exec: Mapping[str, str],
    own: Callable[[str], bytes],
) -> Iterator[bytes]:
    """Each part comes before those that could change how it is read, so the options come last."""
    gone = _say(b"cannot enter %b: cd to another directory" % state.cwd)
    yield b"set +Bh; shopt -u ${BASHOPTS//:/ }; shopt -s extglob"
    yield b"cd -- %b 2>/dev/null || {" % _quoted(state.cwd)
    yield gone
    yield b"{ %b; } 2>/dev/null" % own(_ENTER_NOWHERE + "; @ME@_is_nowhere=1")
    yield b"}"
    yield b"{"  # What cannot be restored, such as bash's own read-only variables, is passed over.
    yield from (b"pushd -n -- %b" % _quoted(each) for each in reversed(state.directories))
    yield b"umask %b" % _quoted(state.umask)
    yield own(f"unset -v {_MADE_UP} {' '.join(filter(_NAME.fullmatch, at_exec))}")
    for script in (state.aliases, state.functions, state.variables):
        yield b"builtin eval %b" % _quoted(script)
    yield own(f"[[ $@ME@_is_nowhere ]] && {{ {_CD_FROM_NOWHERE} }}")
    yield b"builtin declare RANDOM=%d" % int.from_bytes(os.urandom(3))
    for name, old in state.given.items():  # The session has started afresh, in another sandbox.
        if (new := given.get(name, old)) != old and _NAME.fullmatch(name):
            words = name.encode(), _quoted(os.fsencode(old)), _quoted(os.fsencode(new))
            yield b"[[ ${%b-} != %b ]] || %b=%b" % (*words[:2], words[0], words[2])
    yield b"builtin shopt -u extglob"
    if state.shopt_options:
        yield b"builtin shopt -s -- " + b" ".join(state.shopt_options)
    yield b"builtin shopt -so -- interactive-comments " + b" ".join(state.set_options)
    yield b"} >/dev/null 2>&1"


def _say(words: bytes) -> bytes:
    return b"printf 'aiochild: %%s\\n' %b >&2" % _quoted(words)


def _quoted(text: bytes) -> bytes:
    return b"'%b'" % text.replace(b"'", b"'\\''")
