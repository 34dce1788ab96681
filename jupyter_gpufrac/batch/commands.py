"""What a job is to run, once it has been prepared."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, NamedTuple

from ..common.borrowed_packages import PACKAGE

if TYPE_CHECKING:
    from ..clients.wire import JobKind
    from ..clients.wire_requests import Task

# The job's Python need not have gpufrac installed, so the package is loaded from its folder.
_LOADER = (
    "import importlib, sys, types; "
    "sys.modules['_gpufrac'] = package = types.ModuleType('_gpufrac'); "
    "package.__path__ = [sys.argv.pop(1)]; "
    "importlib.import_module('_gpufrac.in_job.' + sys.argv.pop(1)).main(*sys.argv[1:])"
)


class Work(NamedTuple):
    """A command, and one task for each job that runs it."""

    command: list[str]
    tasks: list[Task]
    kind: JobKind = "command"
    name: str | None = None


def in_job(module: str, *arguments: str, python: str = "") -> list[str]:
    """Return a command that calls `main` in one of the modules of `in_job`."""
    return [python or sys.executable, "-c", _LOADER, str(PACKAGE), module, *arguments]


def task(index: int | None, *arguments: str) -> Task:
    """Return a task that has no notebook."""
    return {"index": index, "arguments": list(arguments), "parameters": {}, "output": ""}
