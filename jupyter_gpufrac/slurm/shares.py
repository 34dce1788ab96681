"""A share in Slurm's terms. A shard and a `gpuloan` are each one percent of a GPU."""

import math
import re
import subprocess
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

from ..common.share_fields import FIELDS, Kind, ShareRequest
from ..errors import BadInput, Unavailable
from ..policy.model.share import Share

STEP = 5  # so that guarantees never take the last 4 of a GPU's 104 shards, which borrowers need
PATIENCE = 10.0
_MARK = "gpufrac:"
_IN_THE_COMMENT = {field.name: field.kind for field in FIELDS if field.in_slurm}


def key_of(job: str) -> str:
    """Return the key of a Slurm job's claim."""
    return f"slurm {job}"


def ask_slurm(*command: str) -> str:
    """Run one of Slurm's commands, and return what it printed."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"{command[0]} did not run: {error}. Is Slurm on the PATH?") from None
    if done.returncode:
        raise Unavailable(f"{command[0]} failed: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout + done.stderr if command[0] == "slurmd" else done.stdout


def gres_for(share: Share, gpu_memory: int) -> str:
    """Return the generic resources that stand for a share. Its model must be in gres.conf."""
    if share.isolated:
        raise BadInput(
            "gpufrac cannot make MIG instances under Slurm. Ask for one with req_gres instead."
        )
    if share.size.size and not gpu_memory:
        raise BadInput(
            f"Slurm counts fractions of a GPU. To use a size such as {share.size}, set "
            "GPUFracSlurmMixin.gpu_memory."
        )
    kind = f":{share.model}" if share.model else ""
    if share.size.count > 1:
        return f"gpu{kind}:{share.size.count}"
    # Up to 3% of a GPU is not usable.
    percent = 100 * (
        share.size.size / (0.97 * gpu_memory) if share.size.size else share.size.fraction
    )
    if percent > 100:
        raise BadInput(
            f"{share.size} is more than the GPU's memory in GPUFracSlurmMixin.gpu_memory. Ask for "
            "less."
        )
    return f"shard{kind}:{STEP * math.ceil(percent / STEP)}"


def comment_for(request: ShareRequest) -> str:
    """Return a job's comment, which carries the parts of a share that Slurm has no word for."""
    return _MARK + urlencode({name: request[name] for name in _IN_THE_COMMENT if name in request})


def counts_in(tres: str) -> dict[str, int]:
    """Read the shards and loans from `gres:shard:25`, `gres/shard:a100=25` and their like."""
    found = re.findall(r"\b(shard|gpuloan)\b(?::(?!\d+(?:[,\s]|$))[^:=,\s]+)?(?:[:=](\d+))?", tres)
    return {name: int(count or 1) for name, count in found}


def request_for(tres: str, comment: str, gpus: list[int]) -> ShareRequest:
    """Return what to ask the broker for. A job with neither shards nor a loan has whole GPUs."""
    counts = counts_in(tres)
    percent = counts.get("gpuloan") or counts.get("shard")
    if percent and percent > 100:
        raise BadInput(f"{percent} is more than one GPU, which is 100. Ask for less.")
    request: ShareRequest = {"size": f"{percent}%" if percent else str(len(gpus))}
    for name, value in parse_qsl(comment.partition(_MARK)[2]):
        kind = _IN_THE_COMMENT.get(name)
        if kind is Kind.SECONDS:
            with suppress(ValueError):
                request[name] = max(0, float(value))
        elif kind and percent:
            request[name] = value
    return request | {"borrows": "gpuloan" in counts}
