"""Splits the line of a magic into words, as IPython and a shell do for a line with `!`."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from ..errors import BadInput

# {expression}, {{text}} or $name. IPython would also take JSON such as {"a":1} for an expression,
# and would give up on the whole line if any one of them failed.
_FIELD = re.compile(
    r"""\{\{[^{}]*\}\}|(?<!\$)\{(?!\s*["'\\])[^{}]*[^\W\d][^{}]*\}|\$\$?[\w.]+(?=([^']*'[^']*')*[^']*$)"""
)


def with_variables(line: str, variables: Mapping[str, object]) -> str:
    """Put the notebook's variables into a line. What names none of them stays as it is."""
    from IPython.utils.text import DollarFormatter

    def filled(field: re.Match[str]) -> str:
        with suppress(Exception):
            return str(DollarFormatter().vformat(field[0], [], dict(variables)))
        return field[0]

    return _FIELD.sub(filled, line)


def words_of(line: str) -> list[str]:
    """Have the shell deal with quotes, comments, `~`, `$NAME` and `*`."""
    if re.fullmatch(r"[\w\s.,:=%+@/-]*", line):
        return line.split()
    # In a loop's list of words, the shell refuses a pipe or a redirection and carries none out.
    script = f"set -u; for word in {line}\ndo printf '%s\\0' \"$word\"; done"
    ran = subprocess.run(["/bin/sh", "-c", script], capture_output=True, stdin=subprocess.DEVNULL)
    if ran.returncode:
        cause = re.sub(r"^/bin/sh:( -c:)?( line)? \d+: ", "", ran.stderr.decode(errors="replace"))
        raise BadInput(
            f"The line cannot be read ({cause.partition(chr(10))[0]}). Check its quotes. "
            "For a pipe, a redirection or a variable of the job's own, use sh -c '...'."
        )
    return ran.stdout.decode(errors="surrogateescape").split("\0")[:-1]
