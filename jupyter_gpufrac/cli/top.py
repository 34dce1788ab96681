"""`gpufrac top`: the admin's page, in a terminal. Through a pipe it prints once."""

import os
import re
import select
import sys
import termios
import time
import tty
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from ..clients.http import Client
from ..clients.overview import PARTS, Overview, ShownGpu, holder_of, read_overview, state_of
from ..clients.wire import Claim
from ..clients.wording import (
    describe_compute,
    describe_gpu_busy,
    describe_instances,
    describe_stray,
    percent,
    time_of_day,
)
from ..common.text import printable
from ..common.units import format_size
from ..errors import GPUFracError
from .tables import table

REFRESH, PIPE_WIDTH, EVENTS_SHOWN = 1.0, 120, 10
# Each part has a character of its own, for terminals with no colour.
MARKS = {
    "used": ("█", "blue"),
    "lent": ("▓", "green"),
    "idle": ("░", "blue"),
    "borrowed": ("▒", "yellow"),
    "outside": ("╳", "red"),  # noqa: RUF001
    "free": ("·", "bright_black"),
}
UP, DOWN = ("\x1b[A", "\x1bOA", "k"), ("\x1b[B", "\x1bOB", "j")


@dataclass(frozen=True)
class Target:
    """A row on the screen that a key can act on."""

    id: str
    key: str
    question: str
    act: Callable[[], object]


def _targets(client: Client, node: Overview) -> Iterator[Target]:
    for gpu in node.gpus:
        question = f"{'Undrain' if gpu['drained'] else 'Drain'} GPU {gpu['index']}?"
        yield Target(
            gpu["uuid"], "d", question, partial(client.drain, gpu["uuid"], not gpu["drained"])
        )
    for claim in node.claims:
        park = partial(client.move, "park", claim["id"], wait=False)
        yield Target(claim["id"], "p", f"Park the server of {claim['user']}?", park)
    for job in node.jobs:
        question = f"Cancel job {job['id']} of {job['user']}?"
        yield Target(job["id"], "c", question, partial(client.cancel, job["id"]))


def _gpu(gpu: ShownGpu, width: int, chosen: bool) -> Iterator[Text]:
    split = cast(dict[str, int], gpu["memory_split"])
    title = f"GPU {gpu['index']}  {gpu['name']}  {format_size(gpu['memory_usable'])} usable"
    if busy := describe_gpu_busy(gpu):
        title += f"  busy {busy}"
    if gpu["about"]:
        title += f"  pool {printable(gpu['about'])}"
    if gpu["drained"]:
        title += "  (drained)"
    yield Text(title, "bold reverse" if chosen else "bold")
    if gpu["mig"]:
        yield Text(describe_instances(gpu["mig"]), no_wrap=True, overflow="ellipsis")
    if gpu["problem"]:
        yield Text(f"Parking has stopped: {gpu['problem']}", "red")
    edges = accumulate((split[part] for part in PARTS), initial=0)
    columns = pairwise(round(width * edge / gpu["memory_usable"]) for edge in edges)
    yield Text.assemble(
        *((MARKS[p][0] * (b - a), MARKS[p][1]) for p, (a, b) in zip(PARTS, columns, strict=True))
    )
    shown = (part for part in PARTS if split[part] or part in ("used", "lent", "free"))
    yield Text("  ").join(
        Text.assemble(MARKS[part], f" {PARTS[part]} {format_size(split[part])}") for part in shown
    )


def _listing(
    columns: str, rows: dict[str, list[str]], chosen: str, most: int, if_empty: str
) -> Iterator[RenderableType]:
    keys = list(rows)
    first = max(0, keys.index(chosen) + 1 - most) if chosen in rows else 0
    keys = keys[first : first + most]
    made = table(columns, (rows[key] for key in keys), one_line=True)
    if chosen in keys:
        made.rows[keys.index(chosen)].style = "reverse"
    yield from (Text(), made if rows else Text(if_empty, "dim"))
    if len(rows) > most:
        yield Text(f"… and {len(rows) - most} more", "dim")


def _state(claim: Claim) -> str:
    since = claim.get("idle_since")
    if since is None or state_of(claim) != claim["state"]:
        return state_of(claim)
    return f"{claim['state']} (last work {time_of_day(since)})"


def _screen(node: Overview, width: int, height: int, chosen: str = "") -> Iterator[RenderableType]:
    def short(text: str, share: int) -> str:
        shown, most = printable(text), width // share
        return shown if len(shown) <= most else f"{shown[: most - 1]}…"

    if node.mode:
        yield Text(node.mode, "yellow")
    for gpu in node.gpus:
        yield from _gpu(gpu, width, gpu["uuid"] == chosen)
    lent = ", ".join(f"{hours:.2f} in {span}" for span, hours in node.lent_hours.items())
    yield Text(f"GPU-hours lent: {lent}")
    for stray in node.strays:
        about = describe_stray(stray, node.index_of(stray["gpu"]))
        yield Text(about, "red", no_wrap=True, overflow="ellipsis")
    for_gpus = sum(3 + bool(gpu["mig"]) for gpu in node.gpus)
    lines = max(3, height - for_gpus - len(node.strays) - 11 - bool(node.mode))
    for_claims = max(lines // 3, lines - len(node.jobs) - 3)
    for_jobs = max(1, lines - min(for_claims, len(node.claims)) - 1)
    for_events = lines - min(for_claims, len(node.claims)) - min(for_jobs, len(node.jobs))
    claims = {
        c["id"]: [
            *(short(c["user"], 6), node.index_of(c["gpu"])),
            *map(format_size, (c["guarantee"], c["limit"], c["used"], c["parked"])),
            *(percent(c.get("busy")), _state(c), short(describe_compute(c), 7)),
        ]
        for c in node.claims
    }
    columns = "SERVER OF,GPU,GUARANTEE,LIMIT,USED,PARKED,BUSY,STATE,COMPUTE"
    yield from _listing(columns, claims, chosen, for_claims, "No servers.")
    jobs = {
        j["id"]: [
            *(j["id"], short(j["user"], 6), node.index_of(j["claim"] and j["claim"]["gpu"])),
            *(short(j["share"], 10), percent(j["claim"].get("busy")) if j["claim"] else ""),
            *(j["state"], short(j["name"], 4), short(j["reason"] or "", 3)),
        ]
        for j in node.jobs
    }
    yield from _listing(
        "JOB,USER,GPU,SHARE,BUSY,STATE,COMMAND,WHY", jobs, chosen, for_jobs, "No jobs."
    )
    events = {
        f"event {i}": [
            *(time.strftime("%H:%M:%S", time.localtime(e["time"])), node.index_of(e["gpu"])),
            *(short(e["user"], 6), holder_of(e["claim"])),
            *(e["kind"], format_size(e["size"]) if e["size"] else "", short(e.get("why", ""), 2)),
        ]
        for i, e in enumerate(node.events[: min(EVENTS_SHOWN, max(1, for_events))])
    }
    yield from _listing(
        "TIME,GPU,USER,WHAT,EVENT,SIZE,WHY", events, "", EVENTS_SHOWN, "No handoffs yet."
    )


@contextmanager
def _keys() -> Iterator[Callable[[], list[str]]]:
    """Gives a function that waits up to one refresh for keys."""

    def read() -> list[str]:
        if not select.select([0], [], [], REFRESH)[0]:
            return []
        return re.findall(r"\x1b[\[O].|.", os.read(0, 64).decode(errors="replace") or "q", re.S)

    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield read
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


class _Session:
    def __init__(self, client: Client, node: Overview) -> None:
        self.client = client
        self.node = node
        self.chosen, self.said = "", ""
        self.asked: Target | None = None

    def press(self, key: str) -> None:
        targets = {target.id: target for target in _targets(self.client, self.node)}
        asked, self.asked, self.said, ids = self.asked, None, "", list(targets)
        if asked and key == "y":
            asked.act()
        elif key in (*UP, *DOWN):
            at = ids.index(self.chosen) + (1 if key in DOWN else -1) if self.chosen in ids else 0
            self.chosen = ids[at % len(ids)]
        elif self.chosen in targets and key == targets[self.chosen].key:
            self.asked = targets[self.chosen]

    def prompt(self, trouble: str) -> Text:
        line = f"{self.asked.question} y/n" if self.asked else self.said or trouble
        keys = "↑↓ choose   d drain a GPU   p park a server   c cancel a job   q quit"
        return Text(printable(line), "bold yellow") if line else Text(keys, "dim")


def top(arguments: Namespace) -> None:
    """Run `gpufrac top`."""
    client, console = Client(), Console()
    session, trouble = _Session(client, read_overview(client)), ""
    if not (sys.stdout.isatty() and sys.stdin.isatty()):
        console.width = PIPE_WIDTH
        console.print(Group(*_screen(session.node, PIPE_WIDTH, sys.maxsize)))
        return
    with _keys() as read_keys, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            screen = _screen(session.node, *console.size, session.chosen)
            live.update(Group(session.prompt(trouble), *screen), refresh=True)
            for key in read_keys():
                if key == "q":
                    return
                try:
                    session.press(key)
                except GPUFracError as error:
                    session.said = str(error)
            try:
                session.node, trouble = read_overview(client), ""
            except GPUFracError as error:
                trouble = str(error)
