"""`gpufrac status`."""

import json
import time
from argparse import Namespace
from collections import Counter

from .. import __version__
from ..clients.http import Client
from ..clients.job_lists import folded
from ..clients.states import ENDED
from ..clients.wire import Gpu, Status
from ..clients.wording import (
    MODES,
    describe_awaited,
    describe_busy,
    describe_compute,
    describe_gpu_busy,
    describe_instances,
    describe_pool,
    describe_state,
    describe_stray,
    percent,
)
from ..common.text import printable
from ..common.units import format_duration, format_size
from .tables import show_jobs, show_table

RECENT = 5  # ended jobs that `status` shows


def _observed(node: Status) -> None:
    index = {gpu["uuid"]: gpu["index"] for gpu in node["gpus"]}
    gpus = (
        (
            *(g["index"], g["name"]),
            *map(format_size, (g["memory_total"], g["memory_used"])),
            percent(g.get("busy")),
        )
        for g in node["gpus"]
    )
    show_table("GPU,NAME,MEMORY,USED,BUSY", gpus, "No GPUs.")
    print()
    rows = (
        (
            *(s["pid"], s["user"], index[s["gpu"]], format_size(s["used"])),
            *(_last_work(s["worked_at"]), s.get("command", "")),
        )
        for s in node["strays"]
        if s["worked_at"]
    )
    show_table("PROCESS,USER,GPU,USED,LAST WORK,COMMAND", rows, "No process is using GPU memory.")


def _last_work(moment: float) -> str:
    ago = time.time() - moment
    return "now" if ago < 3 else f"{format_duration(ago)} ago"


def _gpu_table(gpus: list[Gpu]) -> None:
    columns = "GPU,NAME,MEMORY,USED,FREE TO GUARANTEE,BUSY"
    rows = [
        [
            gpu["index"],
            f"{gpu['name']} (drained)" if gpu["drained"] else gpu["name"],
            *map(format_size, (gpu["memory_total"], gpu["memory_used"], gpu["memory_unpromised"])),
            describe_gpu_busy(gpu),
        ]
        for gpu in gpus
    ]
    if any(map(describe_pool, gpus)):
        columns += ",POOL"
        rows = [[*row, describe_pool(gpu)] for row, gpu in zip(rows, gpus, strict=True)]
    show_table(columns, rows, "No GPUs.")
    for gpu in gpus:
        if gpu["mig"]:
            print(f"GPU {gpu['index']}, {describe_instances(gpu['mig'])}")
        if gpu.get("memory_set_aside"):
            size = format_size(gpu["memory_set_aside"])
            print(f"On GPU {gpu['index']}, {size} is set aside for a desktop or other programs.")
        if gpu["problem"]:
            print(f"Parking has stopped on GPU {gpu['index']}: {gpu['problem']}")


def _versions(node: Status) -> str:
    """A process keeps the gate that it began with, so several versions may be at work."""
    gates = Counter(p.get("gate") for claim in node["claims"] for p in claim["processes"])
    counted = (f"{count} of version {printable(gate)}" for gate, count in gates.items() if gate)
    told = f"The broker is version {node.get('version', '0.1.0')}, and this command {__version__}."
    in_processes = ", ".join(counted)
    return f"{told} Connected gates: {in_processes}." if in_processes else told


def _claim_table(node: Status) -> None:
    index = {gpu["uuid"]: gpu["index"] for gpu in node["gpus"]}
    claims = (
        (
            c["id"] if c["kind"] == "notebook" else f"job {c['id']}",
            c["user"],
            ",".join(str(index.get(uuid, "gone")) for uuid in c["gpus"]),
            *map(format_size, (c["guarantee"], c["limit"], c["used"], c["parked"])),
            describe_state(c),
            describe_busy(c),
            describe_compute(c),
        )
        for c in node["claims"]
    )
    columns = "CLAIM,USER,GPU,GUARANTEE,LIMIT,USED,PARKED,STATE,GPU TIME,COMPUTE"
    show_table(columns, claims, "No server or job has a GPU share.")
    for notice in dict.fromkeys(filter(None, (claim.get("notice") for claim in node["claims"]))):
        print(notice)
    strays = {stray["pid"] for stray in node["strays"]}
    for claim in node["claims"]:
        if claim["awaited"]:
            print(f"{claim['id']} borrows. {describe_awaited(claim)}")
        for process in claim["processes"]:
            if process["note"] and process["pid"] not in strays:
                print(f"{claim['id']}, process {process['pid']}: {process['note']}")
    for stray in node["strays"]:
        print(describe_stray(stray, index[stray["gpu"]]))


def status(arguments: Namespace) -> None:
    """Run `gpufrac status`."""
    node = Client().status()
    if arguments.json:
        print(json.dumps(node, indent=2))
        return
    if node["mode"] in MODES:
        print(f"{MODES[node['mode']]}\n")
    if node["mode"] == "observe":
        return _observed(node)
    _gpu_table(node["gpus"])
    print(_versions(node))
    print()
    _claim_table(node)
    print()
    groups = folded(node["jobs"])
    ended = [jobs for jobs in groups if all(job["state"] in ENDED for job in jobs)]
    ended.sort(key=lambda jobs: max(job["ended"] or 0 for job in jobs))
    older = {jobs[0]["id"] for jobs in ended[:-RECENT]}
    show_jobs([job for jobs in groups if jobs[0]["id"] not in older for job in jobs])
