"""Runs the copy of a notebook with papermill.

When the job is told to stop, its kernel gets SIGTERM just as a script would. This process outlives
that signal, because a kernel ends with its parent, and it keeps saving what the last cell prints.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from papermill.engines import NBClientEngine, papermill_engines

from ..batch.notebooks import fresh_copy, read_notebook
from ..common import environment
from ..errors import BadInput
from ..kernelspecs import keep_gate_in_kernels

SAVE_EVERY = 0.3  # once the job has been told to stop, since SIGKILL may come at any moment
TERMINATED, KERNEL_DIED = 128 + signal.SIGTERM, 138
_stopping = threading.Event()


class _Stopped(Exception):
    pass


class _Engine(NBClientEngine):  # type: ignore[misc]
    @classmethod
    def execute_managed_notebook(cls, manager: Any, kernel_name: str, **options: Any) -> Any:
        lock, start_cell, path = threading.Lock(), manager.cell_start, Path(manager.output_path)

        def save(**_: object) -> None:
            with lock:
                unfinished = path.with_name(f".{path.name}.saving")
                unfinished.write_text(nbformat.writes(manager.nb), encoding="utf-8")  # type: ignore[no-untyped-call]
                unfinished.replace(path)
            manager.last_save_time = manager.now()

        def keep_saving() -> None:
            _stopping.wait()
            while not finished.is_set():
                with suppress(RuntimeError):  # an output arrived while it was being copied
                    save()
                time.sleep(SAVE_EVERY)

        def start_cell_unless_stopping(*arguments: object) -> None:
            start_cell(*arguments)
            if _stopping.is_set():
                raise _Stopped

        finished = threading.Event()
        manager.save, manager.cell_start = save, start_cell_unless_stopping
        threading.Thread(target=keep_saving, daemon=True).start()
        try:
            return super().execute_managed_notebook(manager, kernel_name, **options)
        finally:
            finished.set()


def _copy_afresh(source: Path, copy: Path) -> None:
    """A rerun takes the notebook as it is now, since its owner has usually just fixed it."""
    notebook = read_notebook(source if source.exists() else copy)
    if copy.exists() and read_notebook(copy)["metadata"].get("papermill"):
        names = (copy.with_suffix(f".earlier-{number}.ipynb") for number in count(1))
        copy.rename(next(name for name in names if not name.exists()))
    copy.write_text(fresh_copy(notebook))


def _run(source: Path, kernel: str, copy: Path, parameters: dict[str, object]) -> None:
    if environment.RERUN_OF in os.environ:
        _copy_afresh(source, copy)
    metadata = read_notebook(copy)["metadata"]
    knows_language = (metadata.get("kernelspec") or {}).get("language") or metadata.get(
        "language_info"
    )
    path = str(copy).replace("{", "{{").replace("}", "}}")  # papermill formats it
    papermill.execute_notebook(
        path,
        path,
        parameters,
        engine_name="gpufrac",
        kernel_name=kernel,
        language=None if knows_language else "python",
        cwd=source.parent,  # where Jupyter would run it
        log_output=True,
        progress_bar=False,
    )


def main(source: str, kernel: str, copy: str, parameters: str) -> None:
    """Run the copy in place, with these parameters in JSON."""
    signal.signal(signal.SIGTERM, lambda *_: _stopping.set())
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    keep_gate_in_kernels()
    papermill_engines.register("gpufrac", _Engine)
    try:
        _run(Path(source), kernel, Path(copy), json.loads(parameters))
    except (papermill.PapermillExecutionError, BadInput) as error:
        sys.exit(TERMINATED if _stopping.is_set() else str(error))
    except Exception as error:
        if not (_stopping.is_set() or isinstance(error, DeadKernelError)):
            raise
        if not _stopping.is_set():
            print("gpufrac: the notebook's kernel has died.", file=sys.stderr)
            sys.exit(KERNEL_DIED)
    sys.exit(TERMINATED if _stopping.is_set() else 0)
