"""Makes a job of a notebook's cell. `in_job/cell.py` runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..clients.http import Client, Json
from ..errors import BadInput
from . import pickles
from .commands import Work, in_job, task
from .submission import indices_in, send

if TYPE_CHECKING:
    from ..clients.wire import Job

LONGEST_CELL = 100_000  # it travels as one argument, and Linux allows 128 KiB


def _as_python(shell: Any, cell: str) -> str:
    code = str(shell.transform_cell(cell))
    if not cell.strip() or len(code.encode(errors="replace")) > LONGEST_CELL:
        raise BadInput(
            "A cell that is submitted as a job must contain some code, and be under "
            f"{LONGEST_CELL} bytes."
        )
    try:
        compile(code, "<cell>", "exec")
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"The cell is not valid Python: {error}. Nothing was submitted.") from None
    return code


def submit_cell(shell: Any, cell: str, names: Sequence[str], request: Json) -> list[Job]:
    """Queue a cell, which gets copies of the notebook's variables that have these names."""
    code, client = _as_python(shell, cell), Client()
    for name in (name for name in names if name not in shell.user_ns):
        raise BadInput(f"This notebook has no variable {name!r}. Run the cell that sets it first.")
    tasks = [task(index) for index in indices_in(request) or (None,)]
    work = Work(in_job("cell", code), tasks, "cell", f"cell: {cell.strip().splitlines()[0]}")
    pickles.tidy(client)
    if not names:
        return send(client, work, request)
    folder, variables = pickles.new_folder(client), {name: shell.user_ns[name] for name in names}
    try:
        pickles.write_given(folder, variables, variables)
        work.command.append(str(folder))
        jobs = send(client, work, {**request, "once": True})
    except BaseException:
        pickles.remove(folder)
        raise
    pickles.hand_over(folder, jobs[0]["array"] or jobs[0]["id"], reads_result=False)
    return jobs
