"""Turns `train.ipynb -p NAME VALUE` into a job that papermill runs. Standard library only.

The notebook is copied when it is submitted, and the copy is run in place. So later edits do not
reach a queued job, and the original is never written.
"""

from __future__ import annotations

import json
import keyword
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import BadInput, GPUFracError
from .options import Parser

# A kernel's Python need not have gpufrac installed, so the package is loaded from its folder.
_RUN_PAPERMILL = (
    "import runpy, sys, types; sys.modules['_gpufrac'] = package = types.ModuleType('_gpufrac'); "
    "package.__path__ = [sys.argv.pop(1)]; "
    "runpy.run_module('_gpufrac.kernelspecs', run_name='__main__')"
)


def _read(path: Path) -> dict[str, Any]:
    try:
        notebook = json.loads(path.read_bytes())  # from bytes, it copes with a byte-order mark
    except OSError as error:
        raise BadInput(f"Cannot read {str(path)!r}: {error.strerror}. Check its name.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{str(path)!r} is not a notebook ({error}). Save it from Jupyter."
        ) from None
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list) or not all(
        isinstance(part, dict) and isinstance(part.get("metadata"), dict)
        for part in (notebook, *cells)
    ):
        raise BadInput(f"{str(path)!r} is not a notebook of format 4. Save it from Jupyter.")
    return dict(notebook)


def _parameters(given: list[list[str]], notebook: dict[str, Any]) -> list[str]:
    words = []
    for typed in given:
        pair = typed[0].split("=", 1) if len(typed) == 1 else typed
        if len(pair) != 2 or not pair[0].isidentifier() or keyword.iskeyword(pair[0]):
            raise BadInput(f"{' '.join(typed)!r} is not a parameter. Write -p NAME VALUE.")
        words += ["-p", *pair]
    tags = (cell["metadata"].get("tags") or () for cell in notebook["cells"])
    if words and not any("parameters" in cell_tags for cell_tags in tags):
        raise BadInput(
            "No cell is tagged `parameters`, so the notebook's own values would overwrite yours. "
            "Tag the cell that sets them, in JupyterLab's Property Inspector."
        )
    return words


def _create(source: Path, asked: str | None, text: str) -> Path:
    numbered = (f"{source.stem}.out{f'-{n}' if n > 1 else ''}.ipynb" for n in count(1))
    for path in [Path(asked)] if asked else map(source.with_name, numbered):
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            return path
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInput(
                f"Cannot write {str(path)!r}: {error.strerror}. Name another with --output."
            ) from None
    raise BadInput(f"{asked!r} exists, and is not overwritten. Name another with --output.")


def _parser() -> Parser:
    options = Parser(prog="gpufrac submit", add_help=False, allow_abbrev=False)
    options.add_argument("-p", "--parameter", nargs="+", action="append", default=[])
    options.add_argument("-o", "--output")
    options.add_argument("-k", "--kernel")
    return options


@contextmanager
def notebook_job(words: list[str]) -> Iterator[tuple[list[str], str]]:
    """Gives the command and the job's name. An error in the block removes the copy."""
    source, arguments = Path(words[0]), _parser().parse_args(words[1:])
    notebook = _read(source)
    options = _parameters(arguments.parameter, notebook)
    if not find_spec("papermill"):
        raise GPUFracError(
            f"Notebook jobs need papermill: {sys.executable} -m pip install papermill"
        )
    metadata = notebook["metadata"]
    if arguments.kernel or not metadata.get("kernelspec"):
        options += ["--kernel", arguments.kernel or "python3"]
    if not (metadata.get("kernelspec") or metadata.get("language_info")):
        options += ["--language", "python"]
    copy = _create(source, arguments.output, json.dumps(notebook, indent=1))
    path = os.path.abspath(copy).replace("{", "{{").replace("}", "}}")  # papermill formats it
    folder = os.path.abspath(source.parent)  # where Jupyter would run it
    options += ["--cwd", folder, "--log-output", "--no-progress-bar"]
    try:
        runner = [sys.executable, "-c", _RUN_PAPERMILL, str(Path(__file__).absolute().parents[1])]
        yield [*runner, path, path, *options], f"{source} → {copy}"
    except GPUFracError:
        copy.unlink()
        raise
