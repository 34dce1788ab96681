"""`gpufrac status` and `gpufrac jobs`."""

import json
import time
from argparse import Namespace

from ..clients.http import ENDED, Client, Json
from ..clients.wording import MODES, describe_compute, describe_instances, describe_pool, job_share
from ..common.units import format_duration, format_size
from .tables import show_table

RECENT = 5  # ended jobs that `status` shows


def _job_table(listed: list[Json]) -> None:
    waits = any(job["reason"] for job in listed)
    rows = (
        (
            j["id"],
            j["user"],
            job_share(j),
            "interrupted" if j["interrupted"] else "timed out" if j["timed_out"] else j["state"],
            "" if j["exit_code"] is None else j["exit_code"],
            *[j["reason"] or ""] * waits,
            j["name"],
        )
        for j in listed
    )
    show_table(f"JOB,USER,SHARE,STATE,EXIT,{'WHY IT WAITS,' * waits}COMMAND", rows, "No jobs.")


def jobs(arguments: Namespace) -> None:
    listed = Client().status()["jobs"]
    if arguments.json:
        print(json.dumps(listed, indent=2))
    else:
        _job_table(listed)


def _observed(node: Json) -> None:
    index = {gpu["uuid"]: gpu["index"] for gpu in node["gpus"]}
    sizes = ("memory_total", "memory_used")
    gpus = ((g["index"], g["name"], *(format_size(g[k]) for k in sizes)) for g in node["gpus"])
    show_table("GPU,NAME,MEMORY,USED", gpus, "No GPUs.")
    print()
    rows = (
        (s["pid"], s["user"], index[s["gpu"]], format_size(s["used"]), _last_work(s["worked_at"]))
        for s in node["strays"]
        if s["worked_at"]
    )
    show_table("PROCESS,USER,GPU,USED,LAST WORK", rows, "No process holds GPU memory.")


def _last_work(moment: float) -> str:
    return "now" if (ago := time.time() - moment) < 3 else f"{format_duration(ago)} ago"


def status(arguments: Namespace) -> None:
    node = Client().status()
    if arguments.json:
        print(json.dumps(node, indent=2))
        return
    if node["mode"] in MODES:
        print(f"{MODES[node['mode']]}\n")
    if node["mode"] == "observe":
        return _observed(node)
    sizes = ("memory_total", "memory_used", "memory_unpromised")
    gpus = [
        (g["index"], g["name"] + " (drained)" * g["drained"], *(format_size(g[k]) for k in sizes))
        for g in node["gpus"]
    ]
    columns, pools = (
        "GPU,NAME,MEMORY,USED,FREE TO GUARANTEE",
        list(map(describe_pool, node["gpus"])),
    )
    if any(pools):
        columns += ",POOL"
        gpus = [(*row, pool) for row, pool in zip(gpus, pools, strict=True)]
    show_table(columns, gpus, "No GPUs.")
    for gpu in (gpu for gpu in node["gpus"] if gpu["mig"]):
        print(f"GPU {gpu['index']}, {describe_instances(gpu)}")
    for gpu in (gpu for gpu in node["gpus"] if gpu.get("memory_set_aside")):
        size = format_size(gpu["memory_set_aside"])
        print(f"On GPU {gpu['index']}, {size} is set aside for a desktop or other programs.")
    for gpu in (gpu for gpu in node["gpus"] if gpu["problem"]):
        print(f"Handoff is off on GPU {gpu['index']}: {gpu['problem']}")
    print()
    index = {gpu["uuid"]: gpu["index"] for gpu in node["gpus"]}
    amounts = ("guarantee", "limit", "used", "parked")
    claims = (
        (
            c["id"] if c["kind"] == "notebook" else f"job {c['id']}",
            c["user"],
            ",".join(str(index.get(uuid, "gone")) for uuid in c["gpus"]),
            *(format_size(c[key]) for key in amounts),
            c["state"],
            describe_compute(c),
        )
        for c in node["claims"]
    )
    show_table("CLAIM,USER,GPU,GUARANTEE,LIMIT,USED,PARKED,STATE,COMPUTE", claims, "No claims.")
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
