"""Copies of the gate, each version at a path of its own that no upgrade or uninstall touches.

A server's environment names its gate for as long as it lives, and each program that it starts
loads it from there.
"""

import hashlib
import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

from ...common import environment
from ...common.environment import GATE, NVML_VIEW, closed_to_others
from ..settings import Options
from ..store.records import ClaimRecord
from ..system.log import log

_FILES = (GATE, GATE.with_suffix(""), NVML_VIEW)


def newest(gate: Path) -> Path:
    """Return a path to the gate that follows upgrades, for a login hook."""
    return gate if gate == GATE else gate.parent.with_name("current") / gate.name


def _copy(folder: Path) -> Path:
    version = hashlib.sha256(b"".join(file.read_bytes() for file in _FILES)).hexdigest()[:12]
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    if not (folder / version).exists():
        fresh = Path(mkdtemp(dir=folder))
        for file in _FILES:
            with (fresh / file.name).open("wb") as copy, file.open("rb") as source:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy)
            (fresh / file.name).chmod(0o755)
        fresh.chmod(0o755)
        fresh.rename(folder / version)
    if (folder / "current").resolve().name != version:
        link = folder / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(version)
        link.replace(folder / "current")
    return folder / version / GATE.name


def _serves_others(socket: str) -> bool:
    folder = next(folder for folder in Path(socket).parents if folder.exists())
    return os.geteuid() == 0 and all(f.stat().st_mode & 0o001 for f in (folder, *folder.parents))


def install(state_dir: Path, socket: str) -> Path:
    """Return the gate for new claims: a copy, or the package's own if a copy cannot be loaded."""
    try:
        gate = _copy(state_dir / "gate")
        if os.statvfs(gate).f_flag & os.ST_NOEXEC:
            problem = "it is mounted noexec"
        elif closed := _serves_others(socket) and closed_to_others(gate):
            problem = f"other accounts cannot get past {closed}"
        else:
            return gate
    except OSError as error:
        problem = str(error.strerror)
    log.warning(
        "The gate cannot be kept in %s (%s), so servers load it from the package. Stop them before "
        "you uninstall it, or choose another Broker.state_dir.",
        *(state_dir, problem),
    )
    return GATE


def environment_of(claim: ClaimRecord | None, options: Options) -> dict[str, str]:
    """Return the variables that put a process under a claim, or that leave it with no GPU."""
    secret, gpu = (claim.secret, claim.visible) if claim else (environment.NO_GPU, "")
    gated = claim.gated if claim else options.use_gate
    gate = options.gate if gated else None
    return environment.for_claim(os.environ, options.socket, secret, gpu, gate)
