"""The broker's check at start-up: does the gate load, and does a process survive a handoff?"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..common import environment
from ..errors import Unavailable
from .checkpoint import START_TIMEOUT, DriverError, Helper
from .nvml import Device, Nvml
from .stacks import Stacks

OLDEST_DRIVER = 580
NO_DEVICE = 100
LOOKS, LOOK_EVERY = 200, 0.01
SEE_DOCTOR = "Run `gpufrac doctor`."


@dataclass
class Trial:
    """What was learnt from trying a GPU."""

    context: int = 0  # the measured size of one
    gate_problem: str = ""
    handoff_problem: str = ""
    own_pids: bool | None = None  # whether NVML listed the process by the pid that we know
    sees_blocked_calls: bool | None = None  # see `stacks`


def too_old(driver: str) -> str:
    """Say why this driver is too old to park anything, or return nothing."""
    major = driver.partition(".")[0]
    if major.isdecimal() and int(major) < OLDEST_DRIVER:
        return f"driver {driver} is too old to park processes. Upgrade to {OLDEST_DRIVER} or newer."
    return ""


def _under(gate: Path, claim: str, gpu: str) -> dict[str, str]:
    return environment.for_claim(os.environ, "", claim, gpu, gate)


async def _is_in_the_way(gate: Path, gpu: str) -> bool:
    """Told to hide every GPU, it must. With no claim it would only forward."""
    hidden = Helper(_under(gate, environment.NO_GPU, gpu))
    try:
        await hidden.start()
    except DriverError as error:
        return error.code == NO_DEVICE
    finally:
        await hidden.stop()
    return False


async def _is_seen_to_block(pid: int, call: Callable[[], object]) -> bool:
    """Say whether the stacks of a parked process show no call at first, and then this one."""
    with suppress(OSError):
        stacks = Stacks(pid)
        if stacks.calls():
            return False
        call()
        for _ in range(LOOKS):
            await asyncio.sleep(LOOK_EVERY)
            if stacks.calls():
                return True
    return False


async def _try_handoff(subject: Helper, mover: Helper, pid: int) -> bool:
    """Park and resume the subject. Return whether a call that it made meanwhile could be seen."""
    checks: list[asyncio.Task[int]] = []

    def check() -> None:
        checks.append(asyncio.create_task(subject.call("Check", patience=3 * START_TIMEOUT)))

    try:
        for verb in ("Lock", "Checkpoint"):
            await mover.call(verb, pid, patience=START_TIMEOUT)
        seen = await _is_seen_to_block(pid, check)
        for verb in ("Restore", "Unlock"):
            await mover.call(verb, pid, patience=START_TIMEOUT)
    except DriverError:
        subject.kill()
        raise
    finally:
        await asyncio.gather(*checks, return_exceptions=True)
    return seen


async def _try_subject(nvml: Nvml, device: Device, gate: Path | None, handoff: bool) -> Trial:
    """Raises if the subject cannot even use the GPU."""
    subject = Helper(
        _under(gate, "", device.uuid) if gate else {"CUDA_VISIBLE_DEVICES": device.uuid}
    )
    mover, trial = Helper(nvml.helpers_mask), Trial()
    try:
        pid = await subject.start()
        before = await asyncio.to_thread(nvml.sample, device.uuid)
        await subject.call("Context", patience=START_TIMEOUT)
        after = await asyncio.to_thread(nvml.sample, device.uuid)
        trial.own_pids = pid in after.processes and pid not in before.processes
        trial.context = after.processes[pid] if trial.own_pids else max(0, after.used - before.used)
        await subject.call("Fill", patience=START_TIMEOUT)
        try:
            if handoff:
                trial.sees_blocked_calls = await _try_handoff(subject, mover, pid)
            await subject.call("Check", patience=START_TIMEOUT)
        except DriverError as error:
            trial.handoff_problem = f"parking failed in a test: {error}. {SEE_DOCTOR}"
        return trial
    finally:
        await asyncio.gather(subject.stop(), mover.stop())


async def try_device(nvml: Nvml, device: Device, gate: Path, handoff: bool) -> Trial:
    """Try the gate and a handoff on a GPU, with a process that is thrown away."""
    in_the_way = asyncio.create_task(_is_in_the_way(gate, device.uuid))
    gate_problem = ""
    try:
        trial = await _try_subject(nvml, device, gate, handoff)
    except (DriverError, Unavailable) as gated_error:
        try:
            trial = await _try_subject(nvml, device, None, handoff)
            gate_problem = (
                f"a test process failed with the gate loaded: {gated_error}. {SEE_DOCTOR}"
            )
        except (DriverError, Unavailable):  # the GPU is full, say; that is no verdict on either
            await in_the_way
            return Trial()
    if not (await in_the_way or gate_problem):
        gate_problem = f"a test process did not load the gate from {gate}. {SEE_DOCTOR}"
    trial.gate_problem = gate_problem
    return trial
