"""`gpufrac status` and `gpufrac jobs`."""

import json
import shlex
from argparse import Namespace
from collections.abc import Iterable, Sequence

from ..client import Client, Json
from ..magics import describe_compute
from ..units import format_size
from .jobs import ENDED

RECENT = 5  # ended jobs that `status` shows


def _printable(value: object) -> str:
    """A name or a command must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def _table(columns: str, rows: Iterable[Sequence[object]], if_empty: str) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns.split(","):
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 4096  # one row, one line
    console.print(table if table.rows else if_empty)


def _job_table(listed: list[Json]) -> None:
    rows = (
        (
            j["id"],
            j["user"],
            j["share"],
            j["state"],
            "" if j["exit_code"] is None else j["exit_code"],
            shlex.join(j["command"]),
        )
        for j in listed
    )
    _table("JOB,USER,SHARE,STATE,EXIT,COMMAND", rows, "No jobs.")


def jobs(arguments: Namespace) -> None:
    listed = Client().status()["jobs"]
    if arguments.json:
        print(json.dumps(listed, indent=2))
    else:
        _job_table(listed)


def status(arguments: Namespace) -> None:
    node = Client().status()
    if arguments.json:
        print(json.dumps(node, indent=2))
        return
    sizes = ("memory_total", "memory_used", "memory_unpromised")
    gpus = ((g["index"], g["name"], *(format_size(g[key]) for key in sizes)) for g in node["gpus"])
    _table("GPU,NAME,MEMORY,USED,FREE TO GUARANTEE", gpus, "No GPUs.")
    print()
    index = {gpu["uuid"]: gpu["index"] for gpu in node["gpus"]}
    amounts = ("guarantee", "limit", "used", "parked")
    claims = (
        (
            c["id"] if c["kind"] == "notebook" else f"job {c['id']}",
            c["user"],
            index.get(c["gpu"], "gone"),
            *(format_size(c[key]) for key in amounts),
            c["state"],
            describe_compute(c),
        )
        for c in node["claims"]
    )
    _table("CLAIM,USER,GPU,GUARANTEE,LIMIT,USED,PARKED,STATE,COMPUTE", claims, "No claims.")
    for claim in node["claims"]:
        for process in (p for p in claim["processes"] if p["note"]):
            print(f"{claim['id']}, process {process['pid']}: {process['note']}")
    shown = {p["pid"] for claim in node["claims"] for p in claim["processes"] if p["note"]}
    for stray in (stray for stray in node["strays"] if stray["pid"] not in shown):
        where = f"{format_size(stray['used'])} on GPU {index[stray['gpu']]}"
        print(f"Process {stray['pid']}, with {where}: {stray['note']}")
    print()
    older = [job for job in node["jobs"] if job["state"] in ENDED][:-RECENT]
    _job_table([job for job in node["jobs"] if job not in older])
