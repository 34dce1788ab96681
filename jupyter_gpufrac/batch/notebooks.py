"""Turns `train.ipynb -p NAME VALUE` into jobs that papermill runs.

The notebook is copied when it is submitted, and the copy is run in place. So later edits do not
reach a queued job, and the original is never written.
"""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common import environment
from ..common.arrays import check_size
from ..errors import BadInput, GPUFracError
from .commands import Work, in_job
from .parameters import as_json, check_names, value_of

if TYPE_CHECKING:
    from ..clients.wire_requests import Task

OPTIONS = "-p NAME VALUE, -r NAME TEXT, --sweep NAME VALUE..., --output FILE and --kernel NAME"
_SHORT = {"-p": "--parameter", "-r": "--raw", "-s": "--sweep", "-o": "--output", "-k": "--kernel"}
_AS_IN_PAPERMILL = {"--parameters": "--parameter", "--parameters_raw": "--raw"}
_LIST_KERNELS = (
    "import importlib.util as u, json, sys; u.find_spec('papermill') or sys.exit(1); "
    "from jupyter_client.kernelspec import find_kernel_specs as f; print(json.dumps(list(f())))"
)


@dataclass
class _Options:
    parameters: dict[str, Any]
    sweep: dict[str, Any]
    texts: dict[str, str] = field(default_factory=dict)  # --output and --kernel


def read_notebook(path: Path) -> dict[str, Any]:
    """Read a notebook, or refuse it."""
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


def fresh_copy(notebook: Mapping[str, Any]) -> str:
    """Return the text of a notebook, without its outputs."""
    empty: dict[str, object] = {"outputs": [], "execution_count": None}
    cells = [{**c, **empty} if c.get("cell_type") == "code" else c for c in notebook["cells"]]
    metadata = {key: value for key, value in notebook["metadata"].items() if key != "papermill"}
    return json.dumps({**notebook, "cells": cells, "metadata": metadata})


def _name_and_value(option: str, words: list[str]) -> tuple[str, str]:
    """The value is the next word whatever it looks like, so it may begin with a dash."""
    name, has_value, value = words.pop(0).partition("=") if words else ("", "", "")
    if not (has_value or words):
        raise BadInput(f"{option} {name} has no value. Write {option} NAME VALUE.")
    return name, value if has_value else words.pop(0)


def _read_sweep(words: list[str]) -> tuple[str, list[object]]:
    name, first = _name_and_value("--sweep", words)
    values = [first]
    while words and not re.match(r"--?[a-zA-Z]", words[0]):
        values.append(words.pop(0))
    if len(values) == 1 or first.endswith(","):
        values = [each.strip() for each in " ".join(values).split(",") if each.strip()]
    return name, [value_of(text) for text in values]


def _read_options(words: list[str], options: _Options) -> None:
    while words:
        word = words.pop(0)
        attached = re.fullmatch(r"(--\w+)=(.*)|(-[a-z])=?(.+)", word, re.S)
        if attached:
            word = attached[1] or attached[3]
            words.insert(0, attached[2] if attached[1] else attached[4])
        option = {**_SHORT, **_AS_IN_PAPERMILL}.get(word, word)
        if option in ("--parameter", "--raw"):
            name, text = _name_and_value(word, words)
            options.parameters[name] = text if option == "--raw" else value_of(text)
        elif option == "--sweep":
            options.sweep.update([_read_sweep(words)])
        elif option in ("--output", "--kernel") and words:
            options.texts[option] = words.pop(0)
        else:
            raise BadInput(
                f"{word!r} is not one of a notebook's options, which are {OPTIONS}. The job's own "
                "options, such as --gpu, go before the notebook."
            )


def _combinations(options: _Options) -> list[dict[str, Any]]:
    """Return the parameters of each job. The last swept parameter changes fastest."""
    fixed = {name: as_json(name, value) for name, value in options.parameters.items()}
    lists = {name: as_json(name, values) for name, values in options.sweep.items()}
    for name, values in lists.items():
        if not (isinstance(values, list) and values):
            raise BadInput(f"The sweep of {name!r} needs a list of one value or more.")
    check_size(math.prod(map(len, lists.values())))
    return [{**fixed, **dict(zip(lists, values))} for values in product(*lists.values())]  # noqa: B905


def _python_with(kernel: str) -> str:
    """Return a Python that has papermill and this kernel. The server's is tried first."""
    known = None
    for python in dict.fromkeys([os.environ.get(environment.PAPERMILLS_PYTHON), sys.executable]):
        if python and os.path.exists(python):
            listing = subprocess.run([python, "-c", _LIST_KERNELS], capture_output=True, cwd="/")
            if listing.returncode == 0:
                known = json.loads(listing.stdout.splitlines()[-1])
                if kernel.lower() in known:
                    return python
    if known is None:
        raise GPUFracError(
            f"Notebook jobs need papermill: {sys.executable} -m pip install papermill"
        )
    raise BadInput(
        f"There is no kernel {kernel!r} here. Choose another with --kernel: "
        f"{', '.join(sorted(known)) or 'none is installed'}."
    )


def _create(source: Path, asked: str | None, suffix: str, make: Callable[[Path], object]) -> Path:
    """Make a file or folder that is new. It is numbered unless its name was asked for."""
    numbered = (f"{source.stem}.out{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    for path in [Path(asked)] if asked else map(source.with_name, numbered):
        try:
            make(path)
            return path
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInput(
                f"Cannot write {str(path)!r}: {error.strerror}. Name another with --output."
            ) from None
    raise BadInput(f"{asked!r} exists, and is not overwritten. Name another with --output.")


def _file_name(index: int | None, swept: Mapping[str, object]) -> str:
    values = "".join(f"_{name}={value}" for name, value in swept.items())
    return f"{index}{re.sub(r'[^0-9A-Za-z_=.+-]+', '-', values)[:100]}.ipynb"


def _task(index: int | None, copy: Path, values: Mapping[str, object]) -> Task:
    output = os.path.abspath(copy)
    return {
        "index": index,
        "arguments": [output, json.dumps(values)],
        "parameters": {name: repr(value) for name, value in values.items()},
        "output": output,
    }


@contextmanager
def notebook_work(
    words: Sequence[str],
    indices: Sequence[int] | None,
    parameters: Mapping[str, object],
    sweep: Mapping[str, object],
) -> Iterator[Work]:
    """Check a notebook and its options, and make its copies. An error in the block removes them."""
    source, options = Path(words[0]), _Options(dict(parameters), dict(sweep))
    _read_options(list(words[1:]), options)
    notebook = read_notebook(source)
    check_names(notebook, [*options.parameters, *options.sweep])
    if options.sweep and indices is not None:
        raise BadInput("A sweep is an array already. Leave out --array, and use --at-once N.")
    values = _combinations(options)
    own_kernel = (notebook["metadata"].get("kernelspec") or {}).get("name")
    kernel = options.texts.get("--kernel") or own_kernel or "python3"
    command = in_job("notebook", os.path.abspath(source), kernel, python=_python_with(kernel))
    text, asked = fresh_copy(notebook), options.texts.get("--output")
    with ExitStack() as undo:

        def write(path: Path) -> None:
            with path.open("x") as file:
                undo.callback(path.unlink)
                file.write(text)

        if options.sweep or indices is not None:
            output = _create(source, asked, "", Path.mkdir)
            undo.callback(output.rmdir)
            tasks = []
            for index, own in [(n, values[0]) for n in indices] if indices else enumerate(values):
                name = _file_name(index, {key: own[key] for key in options.sweep})
                tasks.append(_task(index, _create(source, str(output / name), "", write), own))
        else:
            output = _create(source, asked, ".ipynb", write)
            tasks = [_task(None, output, values[0])]
        try:
            yield Work(command, tasks, "notebook", f"{source} → {output}")
        except GPUFracError:
            raise
        except BaseException:  # such as Ctrl-C, when the broker may have the jobs already
            undo.pop_all()
            raise
        undo.pop_all()
