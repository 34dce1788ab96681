"""The broker's settings, once `config` has read and checked them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from ..common.environment import GATE
from ..common.share_fields import ShareRequest
from ..policy.admission.pools import Pool
from ..policy.admission.quotas import Quotas
from ..policy.model.share import Share
from ..policy.model.state import Settings

EVERY_GPU = "*"


@dataclass(frozen=True)
class LoginProfile:
    """The share that each user's logins get."""

    share: Share
    request: ShareRequest

    @property
    def pool(self) -> str:
        return str(self.request.get("pool", ""))


@dataclass
class Reloadable:
    """The settings that SIGHUP replaces while the broker runs."""

    quotas: Quotas
    pools: list[Pool]


@dataclass(frozen=True)
class Options:
    """Every setting, in the form in which the broker uses it. `config` explains each one."""

    name: str
    socket: str
    state_dir: Path
    gpus: frozenset[str]
    outside_memory: Mapping[str, int]  # by a GPU's index or UUID, or for EVERY_GPU
    idle_after: float
    release_after: float  # 0 is never
    spreads: bool  # claims go to the least busy GPU at their first CUDA call
    policy: Settings
    use_gate: bool
    park_ungated: bool
    stop_strays: bool
    max_keep: float
    max_time: float
    metrics_ip: str
    metrics_port: int | None
    metrics_token: str
    admin_token: str
    admin_users: frozenset[str]
    reloadable: Reloadable
    max_log: int
    max_logs: int
    observes: bool
    zone: tzinfo | None
    accounts: Mapping[str, str]
    login: LoginProfile | None
    job_cgroups: tuple[Path, ...] | None
    job_mem_limit: int
    job_cpu_limit: float
    job_end_command: tuple[str, ...]
    gate: Path = GATE
    rescue: bool = False  # only bring back what is parked, then stop
