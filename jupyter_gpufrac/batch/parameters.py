"""A notebook's parameters: which it has, and the values that people give them."""

from __future__ import annotations

import ast
import difflib
import json
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..errors import BadInput

_CONSTANTS = {"True": True, "False": False, "None": None}
_ASSIGNMENT = re.compile(r"^[ \t]*(\w+)\s*(?:=|<-)\s*(.*)", re.M)


def value_of(text: str) -> object:
    """Read a value from a command line as papermill does: a number, a constant, or else text."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _CONSTANTS.get(text, text)


def _code_cells(notebook: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yield each cell's source, and whether it is tagged as the cell with the parameters."""
    for cell in notebook["cells"]:
        if cell.get("cell_type") == "code":
            tags = cell["metadata"].get("tags") or ()
            yield "".join(cell.get("source") or ""), "parameters" in tags


def _assigned(target: ast.expr, value: ast.expr | None, source: str) -> Iterator[tuple[str, str]]:
    if isinstance(target, ast.Name):
        yield target.id, (value and ast.get_source_segment(source, value)) or ""
    elif isinstance(target, (ast.Tuple, ast.List)):
        values = value.elts if isinstance(value, (ast.Tuple, ast.List)) else []
        for position, each in enumerate(target.elts):
            yield from _assigned(each, values[position] if values[position:] else None, source)


def _assignments(cell: str) -> dict[str, str]:
    source = re.sub(r"(?m)^[%!].*", "", cell)
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # it is in another language
        return dict(_ASSIGNMENT.findall(source))
    found: dict[str, str] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                found.update(_assigned(target, statement.value, source))
        elif isinstance(statement, ast.AnnAssign):
            found.update(_assigned(statement.target, statement.value, source))
    return found


def defaults_of(notebook: Mapping[str, Any]) -> dict[str, str] | None:
    """Return each parameter's value as it is written, or None if no cell has the tag."""
    tagged = next((source for source, is_tagged in _code_cells(notebook) if is_tagged), None)
    return None if tagged is None else _assignments(tagged)


def _reads_undeclared(notebook: Mapping[str, Any], name: str) -> bool:
    """papermill sets any name, so a notebook can read one that its tagged cell does not set."""
    word = re.compile(rf"(?<![\w.]){re.escape(name)}\b")
    sources = [re.sub(r"(?m)^\s*#.*", "", source) for source, _ in _code_cells(notebook)]
    values = (_assignments(source).get(name) for source in sources)
    overwritten = any(value is not None and not word.search(value) for value in values)
    return not overwritten and any(map(word.search, sources))


def check_names(notebook: Mapping[str, Any], names: Iterable[str]) -> None:
    """Refuse a parameter that would have no effect."""
    defaults = defaults_of(notebook)
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise BadInput(f"{name!r} is not the name of a parameter. Write -p NAME VALUE.")
        if defaults is None:
            raise BadInput(
                "No cell is tagged `parameters`, so the notebook's own values would overwrite "
                "yours. Tag the cell that sets them, in JupyterLab's Property Inspector."
            )
        if name not in defaults and not _reads_undeclared(notebook, name):
            close = difflib.get_close_matches(name, defaults, 1)
            remedy = f"Its parameters are: {', '.join(defaults) or 'none'}."
            raise BadInput(
                f"The cell that is tagged `parameters` does not set {name!r}. "
                + (f"Did you mean {close[0]!r}?" if close else remedy)
            )


def _plain(value: Any) -> object:
    """NumPy's numbers and arrays, ranges and paths become what JSON has."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "__fspath__"):
        return str(value)
    raise TypeError(type(value).__name__)


def as_json(name: str, value: object) -> Any:
    """Return a value as it reaches the notebook, or refuse it."""
    try:
        return json.loads(json.dumps(value, default=_plain))
    except (TypeError, ValueError, RecursionError):
        raise BadInput(
            f"The parameter {name!r} is a {type(value).__name__}, which cannot be passed to a "
            "notebook. Give numbers, text, or lists and dicts of those."
        ) from None
