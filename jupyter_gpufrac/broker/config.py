"""The broker's settings, and how they are read."""

import difflib
import json
import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from traitlets import (
    Bool,
    CaselessStrEnum,
    CUnicode,
    Dict,
    Float,
    Int,
    List,
    Set,
    TraitError,
    Unicode,
    Union,
    default,
    validate,
)
from traitlets.config import Application, Config
from traitlets.config.loader import KVArgParseConfigLoader, PyFileConfigLoader

from ..clients.http import own_socket
from ..clients.remote import read_token
from ..common.share_fields import SETTINGS, check_keys, read_share
from ..errors import BadInput
from ..policy.admission.pools import parse_pools
from ..policy.admission.quotas import parse_accounts, parse_quotas
from ..policy.model.share import parse_amount, share_in_profile
from ..policy.model.state import Settings
from .settings import EVERY_GPU, LoginProfile, Options, Reloadable


class Broker(Application):
    """The settings of `c.Broker`, with their help."""

    name = "gpufrac broker"
    description = "Run the broker, the service that shares out this machine's GPUs."
    aliases = {"config": "Broker.config_file", "log-level": "Broker.log_level"}  # noqa: RUF012
    flags = {"debug": Application.flags["debug"]}  # noqa: RUF012

    config_file = Unicode(
        help="A Python or JSON file with `c.Broker` settings. By default none is read."
    ).tag(config=True)
    state_dir = Unicode(
        help="The folder where the broker keeps its records and the jobs' logs. The default is "
        "/var/lib/gpufrac for root, and ~/.local/state/gpufrac for anyone else."
    ).tag(config=True)
    node_name = Unicode(
        help="This machine's name on the administrator's page. The default is its host name."
    ).tag(config=True)
    mode = CaselessStrEnum(
        ["manage", "observe"],
        "manage",
        help="With 'manage' the broker shares out the GPUs. With 'observe' it only records who "
        "uses them, which needs no root and touches no process.",
    ).tag(config=True)
    overcommit = Float(
        1,
        help="How many times over a GPU's memory may be guaranteed. Above 1, notebooks take turns "
        "when more of them are active than fit. Those that wait are parked in host RAM.",
    ).tag(config=True)
    pools = Dict(
        help="Named sets of GPUs, for profiles and bookings, such as {'class': {'gpus': [2, 3], "
        "'overcommit': 4}}. All other GPUs are in the pool 'default'. By default there are "
        "no other pools."
    ).tag(config=True)
    time_zone = Unicode(
        help="The time zone of bookings, such as 'Europe/Paris'. The default is the machine's."
    ).tag(config=True)
    accounts = Dict(
        help="The hub user that each Unix account belongs to, where their names differ, such as "
        "{'jupyter-*': '*', 'u1042': 'teacher'}. A user's accounts share one quota. By "
        "default the names are taken to be the same."
    ).tag(config=True)
    login_profile = Dict(
        help="The share that each user gets in SSH logins, once the login hook is installed. It "
        "has the same keys as a profile, such as {'gpu_guarantee': 0.25}. By default logins "
        "get no guarantee, and only borrow."
    ).tag(config=True)
    job_cgroups = List(
        Unicode(),
        help="The folder of a delegated cgroup, in which each job gets a cgroup of its own. With "
        "cgroup v1, list two folders: one for memory and one for cpu. The default is the "
        "cgroup of gpufrac-jobs.service, if that is running.",
    ).tag(config=True)
    job_mem_limit = Union(
        [Unicode(), Int()],
        default_value=0,
        help="The most host RAM that one job may use, in bytes or as a size such as '16G'. Its "
        "parked GPU memory does not count. 0 means no limit.",
    ).tag(config=True)
    job_cpu_limit = Float(
        0, min=0, max=1e6, help="The most CPU cores that one job may use. 0 means no limit."
    ).tag(config=True)
    job_end_command = Union(
        [Unicode(), List(Unicode())],
        help="A command that is run for each job that ends, for example to send mail. It gets the "
        "job as JSON on its standard input, runs under the broker's account, and is stopped after "
        "60 seconds. Give a list of words, or one line for the shell. By default there is none.",
    ).tag(config=True)
    gpus = List(
        CUnicode(),
        help="The GPUs to manage, as a list of their numbers or UUIDs. The default is all of them.",
    ).tag(config=True)
    outside_memory = Union(
        [Dict(), CUnicode()],
        default_value=None,
        allow_none=True,
        help="The GPU memory to set aside for a desktop and other unmanaged programs: a size such "
        "as '1GiB' for every GPU, or a dict of sizes by GPU index or UUID. 0 sets nothing aside. "
        "By default the broker measures it.",
    ).tag(config=True)
    idle_after = Float(
        300,
        help="How long a kernel must go without GPU work before its memory may be lent, in "
        "seconds.",
    ).tag(config=True)
    release_after = Float(
        0,
        help="Seconds with no GPU work after which a server gives up its guarantee, if someone "
        "else needs it. The server goes on as a borrower, and loses nothing. 0 means never.",
    ).tag(config=True)
    placement = CaselessStrEnum(
        ["spread", "pack"],
        "spread",
        help="With 'spread', a server goes at its first CUDA call to the GPU where it will compete "
        "least for compute. With 'pack' it stays where it was admitted, to keep whole GPUs free.",
    ).tag(config=True)
    min_stay = Float(
        10,
        help="How long a resumed process stays on the GPU, in seconds, unless an owner needs the "
        "memory for a guarantee. A borrower that has to leave sooner stays off the GPU for "
        "as long.",
    ).tag(config=True)
    max_wait = Float(
        60,
        help="How long a process that was paused above its guarantee waits before it runs again, "
        "in seconds. It then runs for a tenth of that time. It waits longer if busy owners "
        "would lose more than a tenth of their time. This also sets the length of turns "
        "under an overcommit.",
    ).tag(config=True)
    slow_loan_factor = Float(
        Settings.slow_loan_factor,
        min=1,
        max=1000,
        help="A job that would take more than 13 seconds to pause borrows only from kernels that "
        "have been idle this many times as long as idle_after. A higher value makes long waits "
        "rarer for notebooks, and gives large jobs less time.",
    ).tag(config=True)
    max_keep = Float(
        2 * 3600,
        help="The longest time for which a user can keep idle memory from being lent, in seconds. "
        "0 turns `keep` off.",
    ).tag(config=True)
    ageing = Float(
        3600,
        min=0.001,
        help="How long a user's first queued job waits before it gains one priority, in seconds. "
        "After the first such time, a GPU is also kept for it as other jobs end.",
    ).tag(config=True)
    max_time = Float(
        0,
        help="The default and maximum run time of a job, in seconds. 0 means no limit.",
    ).tag(config=True)
    metrics_port = Int(
        None,
        allow_none=True,
        min=1,
        max=65535,
        help="The TCP port on which to serve Prometheus metrics. By default they are not served "
        "over TCP.",
    ).tag(config=True)
    metrics_ip = Unicode(
        "127.0.0.1",
        help="The IP address on which `metrics_port` listens. Empty text means every address.",
    ).tag(config=True)
    metrics_token = Unicode(
        help="A secret that Prometheus must send as a bearer token. By default none is needed, so "
        "anyone who can reach the port sees every user's name and use."
    ).tag(config=True)
    admin_token_file = Unicode(
        help="A file with a secret token, for an administrator's page on another machine. With "
        "that token, the page can see and manage this node through `metrics_port`. The "
        "metrics then need this token or `metrics_token`. By default no such page is "
        "allowed."
    ).tag(config=True)
    use_gate = Bool(
        True,
        help="Whether to load the gate, the library that enforces shares, into new servers and "
        "jobs. Without it, no limit is enforced.",
    ).tag(config=True)
    park_ungated = Bool(
        False,
        help="Whether to park processes although `use_gate` is off. This is risky: without the "
        "gate, the broker cannot tell which processes parking would destroy, or keep memory "
        "free for a restore.",
    ).tag(config=True)
    stop_strays = Bool(
        False,
        help="Whether to stop CUDA processes that have no share, or that bypass the gate. They "
        "get SIGTERM, and SIGKILL ten seconds later. Processes that were running before "
        "gpufrac managed the GPU are spared. By default strays are only reported.",
    ).tag(config=True)
    quotas = Dict(
        help="Limits for each user who is not an administrator, by name, with '*' for everyone "
        "else. `guarantee` and `compute` are how many GPUs' worth the user may take for "
        "their own jobs. `priority` is the highest that they may ask for. `jobs` is how many "
        "they may have queued or running. `total` limits all their guarantees together, "
        "including those from the hub. By default users only borrow, and may have 1,000 "
        "jobs."
    ).tag(config=True)
    group_quotas = Dict(
        help="Limits for each member of a group on the hub, or of a Unix group, by the group's "
        "name. They have the same keys as `quotas`. The extra key `together` limits all the "
        "members' guarantees added up, in GPUs. By default there are none."
    ).tag(config=True)
    max_log = Int(
        100 * 2**20,
        min=1024,
        help="How much of the beginning of each job's output is kept, in bytes. Its end is kept "
        "too.",
    ).tag(config=True)
    max_logs = Int(
        10 * 2**30,
        min=2**20,
        help="The most bytes that all job logs take together. The oldest logs are cut down to "
        "their last lines to make room for new ones.",
    ).tag(config=True)
    admin_users = Set(
        Unicode(),
        help="The Unix accounts that may hand out guarantees, and see everyone's servers and "
        "jobs. Root and the broker's own account always may. Add the hub's account if that "
        "is not root.",
    ).tag(config=True)

    @default("log_level")
    def _log_level(self) -> int:
        return 20

    @default("log_format")
    def _log_format(self) -> str:
        return "[%(levelname)1.1s %(asctime)s gpufrac] %(message)s"

    @default("state_dir")
    def _state_dir(self) -> str:
        if os.geteuid() == 0:
            return "/var/lib/gpufrac"
        return os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "gpufrac")

    @validate(
        "idle_after", "release_after", "min_stay", "max_wait", "max_keep", "ageing", "max_time"
    )
    def _seconds(self, proposal: Any) -> float:
        if not 0 <= proposal.value < math.inf:
            raise TraitError(
                f"{proposal.trait.name} is {proposal.value}. Give a number of seconds, 0 or more."
            )
        return float(proposal.value)

    def read(self, arguments: list[str]) -> Options:
        """traitlets would only warn of a misspelt name, and print pages of help for a bad value."""
        if {"-h", "--help", "--help-all"} & set(arguments):
            self.parse_command_line(arguments)
        for argument in arguments:
            name = argument.partition("=")[0].lstrip("-")
            if argument.startswith("--") and name not in {*self.aliases, *self.flags}:
                self._check_name(name)
        try:
            loader = KVArgParseConfigLoader(
                arguments, self.aliases, self.flags, classes=[type(self)]
            )
            given = loader.load_config()
            if loader.extra_args:
                raise BadInput(
                    f"The broker does not understand {loader.extra_args[0]!r}. See `gpufrac "
                    "broker --help`."
                )
            path = given.Broker.get("config_file")
            config = _load(str(path)) if path else Config()
            for name in _names(config):
                self._check_name(name)
            config.merge(given)
            self.update_config(config)
        except (TraitError, ValueError) as error:
            raise BadInput(f"Bad broker setting: {error}") from None
        pools = parse_pools(self.pools, self.overcommit)
        if not self.use_gate and any(pool.overcommit > 1 for pool in pools):
            raise BadInput(
                "An overcommit needs the gate, which makes notebooks wait for their turn. Set "
                "Broker.use_gate to True."
            )
        admin_token = read_token(self.admin_token_file) if self.admin_token_file else ""
        if admin_token and not self.metrics_port:
            raise BadInput("Broker.admin_token_file needs a port. Set Broker.metrics_port.")
        return Options(
            observes=self.mode == "observe",
            reloadable=Reloadable(parse_quotas(self.quotas, self.group_quotas), pools),
            zone=parse_zone(self.time_zone),
            accounts=parse_accounts(self.accounts),
            login=parse_login_profile(self.login_profile),
            job_cgroups=tuple(map(Path, self.job_cgroups)) or None,
            job_mem_limit=parse_ram(self.job_mem_limit),
            job_cpu_limit=self.job_cpu_limit,
            job_end_command=_as_words(self.job_end_command),
            name=self.node_name or os.uname().nodename,
            socket=own_socket(),
            state_dir=Path(self.state_dir).expanduser().absolute(),
            gpus=frozenset(self.gpus),
            outside_memory=parse_outside_memory(self.outside_memory),
            idle_after=self.idle_after,
            release_after=self.release_after,
            spreads=self.placement == "spread",
            policy=Settings(self.min_stay, self.max_wait, self.ageing, self.slow_loan_factor),
            use_gate=self.use_gate,
            park_ungated=self.park_ungated,
            stop_strays=self.stop_strays,
            max_keep=self.max_keep,
            max_time=self.max_time,
            metrics_ip=self.metrics_ip,
            metrics_port=self.metrics_port,
            metrics_token=self.metrics_token or admin_token,
            admin_token=admin_token,
            max_log=self.max_log,
            max_logs=self.max_logs,
            admin_users=frozenset(self.admin_users),
        )

    def _check_name(self, name: str) -> None:
        known = [f"Broker.{trait}" for trait in self.trait_names(config=True)]
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            remedy = f"Did you mean {close[0]}?" if close else "See `gpufrac broker --help-all`."
            raise BadInput(f"{name} is not a setting. {remedy}")


def _as_words(command: str | list[str] | None) -> tuple[str, ...]:
    if command and isinstance(command, str):
        return "/bin/sh", "-c", command
    return tuple(command or ())


def _names(config: Config) -> list[str]:
    return [
        name
        for section, value in config.items()
        for name in (
            [f"{section}.{key}" for key in value] if isinstance(value, Config) else [section]
        )
    ]


def _load(path: str) -> Config:
    if not os.path.isfile(path):
        raise BadInput(f"There is no config file {path!r}. Check the path after --config.")
    try:
        if path.lower().endswith(".json"):
            return Config(json.loads(Path(path).read_bytes()))
        return PyFileConfigLoader(os.path.abspath(path)).load_config()
    except Exception as error:  # it is the admin's own Python
        raise BadInput(
            f"Cannot read {path}: {type(error).__name__}: {error}. Correct the file, and try again."
        ) from None


LEAST_RAM = 16 * 2**20


def parse_zone(name: str) -> ZoneInfo | None:
    """Find a time zone by its name. No name means the machine's."""
    if not name:
        return None
    known = {zone.lower(): zone for zone in available_timezones()}
    typed = name.strip().lower().replace(" ", "_")
    if typed in known:
        return ZoneInfo(known[typed])
    close = [zone for zone in known if zone.endswith(f"/{typed}")]
    close += difflib.get_close_matches(typed, known, 1)
    remedy = f"Did you mean {known[close[0]]!r}?" if close else "Give one such as 'Europe/Paris'."
    raise BadInput(f"Broker.time_zone is {name!r}, which is not a time zone. {remedy}")


def parse_ram(value: str | int) -> int:
    """Parse a size of host RAM. A bare number is bytes, as in JupyterHub's mem_limit."""
    size = -1
    with suppress(BadInput):
        size = int(value) if str(value).isdecimal() else parse_amount(value).size or -1
    if size and size < LEAST_RAM:
        raise BadInput(f"Broker.job_mem_limit is {value!r}. Give a size such as '16G', or 0.")
    return size


def parse_outside_memory(given: object) -> dict[str, int]:
    """Parse one size for every GPU, or a dict of sizes by GPU."""
    sizes = {}
    for gpu, value in (given if isinstance(given, dict) else {EVERY_GPU: given}).items():
        if value is None:
            continue
        size = 0
        with suppress(BadInput):
            size = parse_amount(str(value)).size
        if not size and not re.fullmatch(r"0+\s*([KMGT]i?)?B?", str(value).strip(), re.IGNORECASE):
            raise BadInput(
                f"Broker.outside_memory is {value!r}. Give a size with a unit, such as '1GiB', or "
                "0 to set nothing aside."
            )
        sizes[str(gpu)] = size
    return sizes


def parse_login_profile(given: dict[str, Any]) -> LoginProfile | None:
    """Check `Broker.login_profile`, which has the same keys for a share as a hub's profile."""
    check_keys(given, SETTINGS, "a key of Broker.login_profile")
    if not given:
        return None
    try:
        request = read_share(given, by="setting")
        share = share_in_profile(request)
        if share is None:
            raise BadInput("It has no gpu_guarantee. Add one.")
    except BadInput as error:
        raise BadInput(f"Broker.login_profile: {error}") from None
    return LoginProfile(share, request)
