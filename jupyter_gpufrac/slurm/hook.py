"""What Slurm runs before and after each job. `deploy/slurm-hook` hides any failure from it."""

import errno
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from ..clients.http import NODE_SOCKET, Client
from ..clients.wire import ExternalClaim
from ..clients.wire_requests import AdmitExternal
from ..common import environment
from ..common.text import printable
from ..errors import BadInput, BrokerAway, GPUFracError, Unavailable
from .shares import ask_slurm, key_of, request_for

T = TypeVar("T")
RESTART_PATIENCE = 15.0  # of the broker or the controller


def _patiently(call: Callable[[], T], away: type[GPUFracError]) -> T:
    deadline = time.monotonic() + RESTART_PATIENCE
    while time.monotonic() < deadline:
        try:
            return call()
        except away:
            time.sleep(0.2)
    return call()


def _refusal_file(client: Client, job: str) -> Path:
    """Only the TaskProlog can write to a job's output."""
    return Path(client.path).with_name(f"slurm-{job}.refused")


def _confines_devices() -> bool:
    return bool(re.search(r"ConstrainDevices\s*=\s*yes", ask_slurm("scontrol", "show", "config")))


def _prolog(client: Client, job: str, variables: Mapping[str, str]) -> None:
    gpus = [int(number) for number in re.findall(r"\d+", variables["SLURM_JOB_GPUS"])]
    columns = "tres-per-node:4096,tres-per-job:4096,tres-per-task:4096"
    tres = _patiently(lambda: ask_slurm("squeue", "-h", "-j", job, "-O", columns), Unavailable)
    request = request_for(tres, variables.get("SLURM_JOB_COMMENT", ""), gpus)
    # Slurm gives a borrower the first GPU with a shard, which need not be one with room.
    anywhere = request["borrows"] and not _patiently(_confines_devices, Unavailable)
    asked: AdmitExternal = {
        "gpus": [] if anywhere else [*gpus],
        "key": key_of(job),
        "name": f"Slurm job {job}",
        "user": variables["SLURM_JOB_USER"],
        "uid": int(variables["SLURM_JOB_UID"]),
        "borrows": bool(request["borrows"]),
    }
    _patiently(lambda: client.admit_external(**{**request, **asked}), BrokerAway)


def _is_accessible(minor: int) -> bool:
    try:
        os.close(os.open(f"/dev/nvidia{minor}", os.O_RDWR))
    except OSError as error:
        return error.errno != errno.EPERM  # which is how a cgroup refuses a device
    return True


def _bound_gpus(variables: Mapping[str, str], claim: ExternalClaim) -> list[int]:
    """The claim's GPUs, by their numbers from 0, to which Slurm has bound this task."""
    numbers = [int(n) for n in re.findall(r"\d+", variables.get("CUDA_VISIBLE_DEVICES", ""))]
    minors = claim["minors"]
    if _confines_devices():  # Slurm then counts only the devices that the task may open
        known = sorted(minor for minor in minors if minor is not None)
        reachable = [minor for minor in known if _is_accessible(minor)]
        numbers = [reachable[number] for number in numbers if number < len(reachable)]
    return [minors.index(number) for number in numbers if number in minors]


def _environment_of_task(variables: Mapping[str, str], claim: ExternalClaim) -> dict[str, str]:
    added: dict[str, str] = claim["environment"]
    bound = _bound_gpus(variables, claim) if len(claim["minors"]) > 1 else []
    if not bound or len(bound) == len(claim["minors"]):
        return added
    uuids = added["CUDA_VISIBLE_DEVICES"].split(",")
    names = [str(number) if "GPUFRAC_GATE" in added else uuids[number] for number in bound]
    return added | {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def _task_prolog(client: Client, job: str, variables: Mapping[str, str]) -> None:
    refusal = _refusal_file(client, job)
    try:
        if refusal.exists():
            raise GPUFracError(refusal.read_text())
        claim = _patiently(lambda: client.external_claim(key_of(job)), BrokerAway)
        added = _patiently(lambda: _environment_of_task(variables, claim), Unavailable)
    except GPUFracError as error:
        if "SLURM_SHARDS_ON_NODE" not in variables:
            return  # its GPUs are whole, so it can do without us
        print(f"print gpufrac: this job has no GPU. {printable(error)}")
        added = {"GPUFRAC_CLAIM": environment.NO_GPU, "CUDA_VISIBLE_DEVICES": ""}
    for name, value in environment.extend(variables, added).items():
        if (name in added or variables.get(name) != value) and "\n" not in value:
            print(f"export {name}={value}")


def run(variables: Mapping[str, str]) -> None:
    """Act as the Prolog, TaskProlog or Epilog, as Slurm's variables say."""
    context, job = variables.get("SLURM_SCRIPT_CONTEXT"), variables.get("SLURM_JOB_ID", "")
    if context not in ("prolog_slurmd", "prolog_task", "epilog_slurmd") or not job.isdecimal():
        raise BadInput(
            "Slurm runs this command as its Prolog, TaskProlog and Epilog. Do not run it by hand."
        )
    client = Client(variables.get("GPUFRAC_SOCKET") or NODE_SOCKET, secret="")
    if context == "prolog_task":
        has_gpu = "SLURM_JOB_GPUS" in variables or "SLURM_STEP_GPUS" in variables
        return _task_prolog(client, job, variables) if has_gpu and not client.is_off else None
    if not variables.get("SLURM_JOB_GPUS"):
        return
    refusal = _refusal_file(client, job)
    refusal.unlink(missing_ok=True)
    if context == "epilog_slurmd":
        return client.release_claim(key_of(job))
    try:
        _prolog(client, job, variables)
    except GPUFracError as error:
        refusal.write_text(str(error))
        refusal.chmod(0o644)
        raise
