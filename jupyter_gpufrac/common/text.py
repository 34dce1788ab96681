"""Keeps what users write as text, in terminals and spreadsheets. Standard library only."""

import re

_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def printable(value: object) -> str:
    """A name or a command must not be able to steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def spreadsheet_cell(value: object) -> str:
    """Nor be taken for a formula."""
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def without_escapes(output: str) -> str:
    """A program's output as plain lines: no colours, and only the last state of a progress bar."""
    lines = _ESCAPE.sub("", output).replace("\r\n", "\n").split("\n")
    return "\n".join(
        printable(line.rstrip("\r").rpartition("\r")[2].expandtabs()) for line in lines
    )
