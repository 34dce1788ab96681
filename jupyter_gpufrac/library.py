"""The Python API, which docs/reference.md lists. Standard library only."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .clients.http import Client, Json
from .clients.notebooks import notebook_job
from .common.share_fields import read_share
from .common.units import parse_duration
from .errors import BadInput

if TYPE_CHECKING:
    from .clients.wire import FreshClaim, Job, OwnClaim
    from .clients.wire_requests import JobSetting


def share() -> FreshClaim:
    """The claim that this process is under: its bounds, its use and its state."""
    return Client().claim()


def park() -> FreshClaim:
    """Move this kernel's GPU memory to host RAM, until its next CUDA call. Returns the claim."""
    Client().move("park", kernel=True)
    return share()


def resume() -> FreshClaim:
    """Bring this kernel's GPU memory back, and wait for that. Returns the claim."""
    Client().move("resume", kernel=True)
    return share()


def keep(duration: float | str) -> OwnClaim:
    """Do not lend the claim's memory for so many seconds, or "30m"; 0 ends that."""
    return Client().keep(parse_duration(duration) if isinstance(duration, str) else duration)


def resize(
    gpu: float | str | None = None,
    *,
    limit: float | str | None = None,
    compute: float | str | None = None,
    compute_limit: float | str | None = None,
    priority: int | None = None,
) -> OwnClaim:
    """Change the claim's share, up to your largest profile. What is not given stays.

    In a server that started with no GPU, this takes a share. Returns the claim.
    """
    return resize_own(read_share(locals(), by="option"))


def resize_own(change: Json) -> OwnClaim:
    """Resize this process's claim, and put the process under it if it is new."""
    client = Client()
    claim = client.resize("own", **change)
    client.enter_late_share()
    return claim


def _words(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, (str, os.PathLike)):
        command = [command]
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]


@contextmanager
def prepared(command: Sequence[str | os.PathLike[str]]) -> Iterator[tuple[list[str], str | None]]:
    """Yield the command to run and a name for it. An error in the block undoes any preparing."""
    words = _words(command)
    if words and words[0].lower().endswith(".ipynb"):
        with notebook_job(words) as job:
            yield job
    elif words and shutil.which(words[0]):
        yield words, None
    else:
        raise BadInput(
            f"There is no command {''.join(words[:1])!r} that can be run. Check its name and your "
            "PATH; for a script, put its interpreter first, as in `-- python train.py`."
        )


def _setting() -> JobSetting:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists. Change to the job's folder.") from None
    with open("/proc/self/status") as status:  # os.umask would change it, for every thread
        umask = next((int(line.split()[1], 8) for line in status if "Umask:" in line), None)
    if umask is None:
        umask = os.umask(0o077)
        os.umask(umask)
    return {"cwd": folder, "environment": dict(os.environ), "umask": umask}


def submit(
    command: Sequence[str | os.PathLike[str]],
    *,
    gpu: float | str | None = None,
    limit: float | str | None = None,
    compute: float | str | None = None,
    compute_limit: float | str | None = None,
    priority: int | None = None,
    guaranteed: bool = False,
    restartable: bool = False,
    name: str | None = None,
    model: str | None = None,
    time: float | str | None = None,
    isolated: bool = False,
    mig: str | None = None,
    idle_after: float | str | None = None,
) -> Job:
    """Queue a command, or a notebook and its options, in this folder and environment.

    The arguments are the options of `gpufrac submit`; `gpu` or `mig` is needed. Returns the job.
    """
    asked = read_share(locals(), by="option")
    flags = {"guaranteed": guaranteed, "restartable": restartable}
    times = {"time_limit": seconds_of(time), "idle_after": seconds_of(idle_after)}
    return queue(Client(), command, {**asked, **flags, **times, "name": name})


def seconds_of(duration: float | str | None) -> float | None:
    """Return a duration in seconds, whether it is given as a number or as text such as "30m"."""
    return parse_duration(duration) if isinstance(duration, str) else duration


def queue(client: Client, command: Sequence[str | os.PathLike[str]], request: Json) -> Job:
    """Send a job to the broker, with this process's folder and environment."""
    if client.is_remote:  # the command is looked for there, where it will run
        return client.submit(**{**request, "command": _words(command)})
    setting = _setting()
    with prepared(command) as (words, own_name):
        own = {"command": words, "name": request.get("name") or own_name, "setting": setting}
        return client.submit(**{**request, **own})


def jobs() -> list[Job]:
    """Your jobs, the oldest first."""
    return Client().own_jobs()


def logs(job: str | int) -> str:
    """All that a job has printed so far."""
    client, output = Client(), bytearray()
    while piece := client.logs(str(job), len(output)):
        output += piece
    return output.decode(errors="replace")


def wait(job: str | int) -> Job:
    """Wait for a job to end, and return it. This kernel's GPU memory may be lent meanwhile."""
    client = Client()
    return client.await_job(client.job(str(job)), "ended")


def cancel(job: str | int) -> Job:
    """Stop a job or take it off the queue, wait for that, and return it."""
    client = Client()
    return client.await_job(client.cancel(str(job)), "ended")
