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


def _last_drawn(line: str) -> str:
    drawings = [each for each in re.split("[\r\b]+", line) if each.strip()]
    return printable(drawings[-1].expandtabs()) if drawings else ""


def without_escapes(output: str) -> str:
    """A program's output as plain lines: no colours, and only the last state of a progress bar."""
    return "\n".join(map(_last_drawn, _ESCAPE.sub("", output).split("\n")))
