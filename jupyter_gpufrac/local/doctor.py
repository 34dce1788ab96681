"""`gpufrac doctor`: checks, then trials in throw-away processes under a broker of its own."""

import json
import os
import platform
import pwd
import select
import shutil
import subprocess
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from .. import __version__, tour
from ..clients.http import Client, Json
from ..clients.wire import NewClaim
from ..common import environment
from ..common.units import GiB, format_size
from ..errors import BadInput, GPUFracError, Unavailable
from ..gpu.nvml import Device, Nvml
from . import checks, hub_checks
from .checks import Finding, verdict
from .ssh_checks import of_ssh_logins
from .stack import Stack

PATIENCE = 180.0  # a framework's first use of a GPU can compile for minutes
PROBE = Path(__file__).with_name("probe.py")
REPORT = "Please report this as a bug, and attach the output of `gpufrac doctor --json`."
# Plainer titles for two checks, whose names in the JSON report stay as they are.
TITLES = {"cards": "GPUs", "pids": "process IDs"}
OUT_OF_MEMORY = "2"  # CUDA's error code
# Each copies the bytes `host` to the GPU as `data`, and says how to copy them back.
FRAMEWORKS = {
    "torch": """
import torch
data = torch.frombuffer(host, dtype=torch.uint8).cuda()
def is_intact(): return torch.equal(data.cpu(), torch.frombuffer(host, dtype=torch.uint8))
""",
    "cupy": """
import cupy, numpy
data = cupy.asarray(numpy.frombuffer(host, "uint8"))
def is_intact(): return data.get().tobytes() == host
""",
    "jax": """
import jax, numpy
data = jax.device_put(numpy.frombuffer(host, "uint8"), jax.devices("gpu")[0]).block_until_ready()
def is_intact(): return jax.device_get(data).tobytes() == host
""",
}
# It answers as the probe does. JAX keeps the first copy that it makes on the host, so the bytes are
# not read before the park. A kernel that gave the right sum before the park must do so afterwards.
FRAMEWORK_PROBE = """
import os, sys
host = bytearray(os.urandom(2**22))
{}
def adds_up(): return int(data.sum()) == sum(host)
added_up = adds_up()
for line in sys.stdin:
    if line.strip() == "pid":
        print(os.getpid(), flush=True)
    else:
        print("intact" if is_intact() and (adds_up() or not added_up) else "changed", flush=True)
"""

Ask = Callable[[str], str]


class Trials:
    """Tries a limit, a handoff and the rest on one GPU."""

    def __init__(self, stack: Stack, broker: Client, nvml: Nvml, device: Device) -> None:
        self.stack = stack
        self.broker = broker
        self.nvml = nvml
        self.device = device
        self.size = min(broker.status()["gpus"][0]["memory_usable"] // 2, 4 * GiB)
        ptx = Path(tour.__file__).with_name("kernels.ptx").read_text()
        self.probe = ["-I", "-S", "-c", PROBE.read_text(), ptx]

    def claim(self, **more: object) -> NewClaim:
        return self.broker.create_claim(size=f"{self.size // 1024}K", key="doctor", **more)

    @contextmanager
    def process(self, command: list[str], added: dict[str, str], **options: Any) -> Iterator[Ask]:
        variables = environment.extend(self.stack.environment, added)
        with TemporaryFile("w+", errors="replace") as errors:
            options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            child = subprocess.Popen(command, env=variables, cwd="/", bufsize=0, **options)

            def ask(line: str) -> str:
                assert child.stdin
                assert child.stdout
                if child.poll() is None:
                    child.stdin.write(f"{line}\n".encode())
                if not select.select([child.stdout], [], [], PATIENCE)[0]:
                    raise GPUFracError(f"The test program did not answer in {PATIENCE:.0f} s")
                if answer := child.stdout.readline():
                    return str(answer.decode().strip())
                errors.seek(0)
                said = errors.read().strip().splitlines()
                raise GPUFracError(said[-1] if said else "The test program ended with no message")

            with child:
                try:
                    yield ask
                finally:
                    child.kill()

    def pids(self) -> Finding:
        before = self.nvml.sample(self.device.uuid).processes
        with self.process([sys.executable, *self.probe], self.claim()["environment"]) as ask:
            pid = int(ask("pid"))
            listed = pid in self.nvml.sample(self.device.uuid).processes and pid not in before
        if listed:
            return Finding("pids", "ok", "The driver says which process uses which GPU memory.")
        detail = (
            "The driver does not list processes by the IDs that they have here. This is usual in a "
            "container. Each process's GPU memory can then only be estimated, and programs that "
            "run without a share are not found."
        )
        remedy = "If you can, start the container with --pid=host (Docker) or hostPID (Kubernetes)."
        return Finding("pids", "warn", detail, remedy)

    def cap(self) -> Finding:
        with self.process([sys.executable, *self.probe], self.claim()["environment"]) as ask:
            within, beyond = ask(f"allocate {2**20}"), ask(f"allocate {self.size}")
        limit = format_size(self.size)
        if within != "0":
            detail = f"An allocation within a {limit} limit failed with CUDA error {within}."
        elif beyond == "0":
            detail = f"A program could allocate more than its {limit} limit."
        elif beyond != OUT_OF_MEMORY:
            detail = f"Going over a {limit} limit gave CUDA error {beyond}, not 'out of memory'."
        else:
            return Finding("memory cap", "ok", f"A {limit} limit was enforced.")
        return Finding("memory cap", "fail", detail, REPORT)

    def compute_limit(self) -> Finding:
        claim = self.claim(compute_limit="0.3")
        with self.process([sys.executable, *self.probe], claim["environment"]) as ask:
            ask("spin 15")
            part = float(ask("spin 60"))
        detail = f"A program that was limited to 30% of the GPU's time got {part:.0%}."
        if part < 0.2:
            remedy = "Other programs may have slowed it down. Try again when the machine is idle."
            return Finding("compute limit", "warn", detail, remedy)
        return verdict("compute limit", part < 0.4, detail, REPORT)

    def handoff(self, name: str, command: list[str], **options: Any) -> Finding:
        claim = self.claim(start_timeout=PATIENCE)  # so that it is not yet tied to a uid
        with self.process(command, claim["environment"], **options) as ask:
            ask("pid")  # it answers once its data is on the GPU
            size = self.broker.move("park", claim["id"])["size"]
            if not size:
                return Finding(name, "fail", "gpufrac did not see the program use the GPU.", REPORT)
            outcome = ask("compare")
        detail = f"{format_size(size)} of GPU memory was parked in RAM, and came back {outcome}."
        remedy = f"Do not use gpufrac on this machine. {REPORT}"
        return verdict(name, outcome == "intact", detail, remedy)

    def another_users(self, name: str) -> Finding:
        if os.geteuid() != 0:
            return Finding(name, "skip", "Run this as root to test with another user's program.")
        pythons = (path for path in (sys.executable, "/usr/bin/python3") if os.path.exists(path))
        python = next(
            (path for path in pythons if not environment.closed_to_others(Path(path))), None
        )
        if not python:
            return Finding(name, "skip", "The test needs a Python that other accounts may run.")
        account = pwd.getpwnam("nobody")
        identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        return self.handoff(name, [python, *self.probe], **identity)

    def framework(self, name: str, module: str) -> Finding:
        if not find_spec(module):
            return Finding(name, "skip", f"The package {module} is not installed beside gpufrac.")
        command = [sys.executable, "-c", FRAMEWORK_PROBE.format(FRAMEWORKS[module])]
        alone = {"CUDA_VISIBLE_DEVICES": self.device.uuid, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        try:
            with self.process(command, alone) as ask:
                ask("compare")
        except (GPUFracError, OSError) as error:
            detail = f"The package {module} cannot use the GPU even without gpufrac."
            return Finding(name, "skip", f"{detail} {_sentence(error)}")
        return self.handoff(name, command)

    def run(self) -> Iterator[Finding]:
        trials: dict[str, Callable[[str], Finding]] = {
            "pids": lambda _: self.pids(),
            "memory cap": lambda _: self.cap(),
            "compute limit": lambda _: self.compute_limit(),
            "handoff": partial(self.handoff, command=[sys.executable, *self.probe]),
            "handoff, another user": self.another_users,
            **{f"handoff, {m}": partial(self.framework, module=m) for m in FRAMEWORKS},
        }
        for name, trial in trials.items():
            try:
                yield trial(name)
            except (GPUFracError, OSError, KeyError) as error:
                remedy = (
                    "Check that the GPU has free memory, and try again. If it still fails, report "
                    "a bug, and attach the output of `gpufrac doctor --json`."
                )
                yield Finding(name, "fail", f"The test did not finish. {_sentence(error)}", remedy)


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def _choose(nvml: Nvml, name: str | None) -> Device:
    devices = [device for device in nvml.ordinary if name in (None, str(device.index), device.uuid)]
    if not devices:
        raise BadInput(
            f"There is no GPU {name!r}, or it is in MIG mode. `nvidia-smi -L` lists the GPUs."
        )
    samples = {device: nvml.sample(device.uuid) for device in devices}
    return max(devices, key=lambda device: (not samples[device].mode, samples[device].free))


def _examine(gpu: str | None, hub_config: Path | None, report: Json) -> Iterator[Finding]:
    try:
        nvml = Nvml()
    except Unavailable as error:
        yield from (checks.of_a_missing_driver(error), *checks.of_the_install())
        return
    device = _choose(nvml, gpu) if nvml.ordinary else None
    report |= {"driver": nvml.driver, "gpus": [asdict(device) for device in nvml.devices]}
    callers = checks.of_the_socket()
    yield from (*checks.of_the_driver(nvml), *checks.of_the_gpus(nvml), callers)
    yield from (*checks.of_the_install(), of_ssh_logins())
    largest = max((each.usable for each in nvml.ordinary), default=0)
    yield from hub_checks.of_the_hub(hub_config, largest)
    if device is None:
        return
    if callers.result == "fail" or nvml.sample(device.uuid).mode:
        yield Finding("GPU", "skip", "No test can run on the GPU until you fix the failure above.")
        return
    yield Finding("GPU", "ok", f"The tests below run on GPU {device.index}, {device.name}.")
    with ExitStack() as exits:
        folder = Path(exits.enter_context(TemporaryDirectory(prefix="gpufrac-")))
        folder.chmod(0o755)
        stack = Stack(folder, environment.without_claim(os.environ), exits)
        broker = stack.start_broker(str(folder / "broker.sock"), f"--Broker.gpus={device.uuid}")
        yield from Trials(stack, broker, nvml, device).run()
        report["broker_log"] = (folder / "broker.log").read_text(errors="replace").splitlines()


def _show(finding: Finding) -> None:
    """Print a finding. Lines are wrapped only on a terminal, so that logs can be searched."""
    start = f"{finding.result:<5} {TITLES.get(finding.check, finding.check):<22} "
    width = max(shutil.get_terminal_size().columns - 30, 30) if sys.stdout.isatty() else sys.maxsize
    for text in filter(None, (finding.detail, finding.remedy)):
        for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
            print(f"{start:<29}{line}", flush=True)
            start = ""


def _summary(findings: list[Finding]) -> str:
    results = {finding.result for finding in findings}
    if "fail" in results:
        return 'Some checks failed. Fix the lines marked "fail", and run this again.'
    if "warn" in results:
        return 'No check failed, but please read the lines marked "warn".'
    return "No problem was found."


def doctor(arguments: Namespace) -> int:
    """Run `gpufrac doctor`, and return its exit code."""
    findings = []
    report = {"gpufrac": __version__, "platform": platform.platform()}
    report["python"] = platform.python_version()
    for finding in _examine(arguments.gpu, hub_checks.find_config(arguments.hub_config), report):
        findings.append(finding)
        if not arguments.json:
            _show(finding)
    healthy = all(finding.result != "fail" for finding in findings)
    if arguments.json:
        print(
            json.dumps({"ok": healthy, "checks": list(map(asdict, findings)), **report}, indent=2)
        )
    else:
        print(f"\n{_summary(findings)}")
    return 0 if healthy else 1
