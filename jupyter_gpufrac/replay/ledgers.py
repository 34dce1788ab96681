"""A broker's own ledger as a workload: each holder is a notebook, and its work its cells."""

import json
import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput
from ..policy.model.share import Amount, Compute, Share, parse_amount
from ..policy.model.state import Gpu
from .tables import read_bytes
from .workload import Job, Session, Workload, counted


class _Stint(NamedTuple):
    holder: str
    since: float
    until: float
    working: bool
    user: str
    submitted: float | None
    size: int
    gpus: int


def is_ledger(path: Path) -> bool:
    """Say whether a path is a ledger or a state folder, and not a trace."""
    return path.is_dir() or (path.is_file() and read_bytes(path, 16) == b"SQLite format 3\0")


def _load(path: Path) -> tuple[list[_Stint], tuple[Gpu, ...]]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as ledger:
            stints = ledger.execute("SELECT * FROM stints ORDER BY holder, since").fetchall()
            devices = [json.loads(text) for (text,) in ledger.execute("SELECT record FROM gpus")]
    except (sqlite3.Error, ValueError) as error:
        raise BadInput(
            f"Cannot read the ledger {path} ({error}). Run this as the broker's account."
        ) from None
    if not stints:
        raise BadInput(f"{path} has not recorded any GPU use yet. Let the broker run for longer.")
    gpus = (
        Gpu(c["id"], c["usable"], c["context"], name=c["name"]) for c in devices if c.get("usable")
    )
    return [_Stint(*row) for row in stints], tuple(gpus)


def _session(stints: list[_Stint], size: Amount, began: float) -> Session:
    cells, last = [], stints[0].since
    for stint in (stint for stint in stints if stint.working):
        cells.append((max(0, stint.since - last), stint.until - stint.since))
        last = stint.until
    share = Share(size, size, Compute(priority=1))
    start, stays = stints[0].since - began, stints[-1].until - last
    return Session(stints[0].user, share, 1.0, lambda: cells, start=start, stays=stays)


def read_ledger(path: Path) -> Workload:
    """Read a ledger as a workload."""
    stints, gpus = _load(path / "ledger.sqlite" if path.is_dir() else path)
    began = min(min(stint.since, stint.submitted or stint.since) for stint in stints)
    found = Workload(span=max(stint.until for stint in stints) - began, gpus=gpus)
    largest = max((gpu.usable for gpu in gpus), default=2**62)
    for _, group in groupby(stints, key=lambda stint: stint.holder):
        first, *_ = own = list(group)
        most = min(largest, max(stint.size for stint in own))
        size = (
            parse_amount(first.gpus) if first.gpus > 1 else Amount(f"{most} B", size=max(1, most))
        )
        if first.submitted is None:
            found.sessions.append(_session(own, size, began))
        else:
            work = sum(stint.until - stint.since for stint in own if stint.working)
            found.jobs.append(Job(first.submitted - began, work, size, first.user))
    found.notes.append(
        f"Read {counted(len(found.sessions), 'notebook')} and {counted(len(found.jobs), 'job')} "
        "from a ledger. Each notebook is guaranteed the most memory that it used."
    )
    return found
