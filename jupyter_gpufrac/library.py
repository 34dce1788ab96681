"""The Python API, which docs/reference/reference.md lists. Standard library only."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .batch import pickles
from .batch.submission import Command, Meant, queue, request_for, seconds_of, words_for
from .batch.waiting import until_ended
from .clients.http import Client, Json
from .clients.job_lists import filtered
from .clients.job_wording import label_of
from .common import environment
from .common.share_fields import read_share
from .common.units import parse_duration
from .errors import BadInput

if TYPE_CHECKING:
    from .clients.wire import FreshClaim, Job, OwnClaim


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
    job: Meant | None = None,
) -> Any:
    """Change the claim's share, up to your largest profile. What is not given stays.

    In a server that started with no GPU, this takes a share. Returns the claim. With `job`, it
    changes that queued job or array instead, and returns it.
    """
    change = read_share(locals(), by="option")
    if job is None:
        return resize_own(change)
    return _as_asked(job, Client().batch("resize", jobs=words_for(job), **change))


def resize_own(change: Json) -> OwnClaim:
    """Resize this process's claim, and put the process under it if it is new."""
    client = Client()
    claim = client.resize("own", **change)
    client.enter_late_share()
    return claim


def submit(
    command: Command,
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
    after: Meant | None = None,
    array: str | Iterable[int] | None = None,
    at_once: int | None = None,
    parameters: Mapping[str, object] | None = None,
    sweep: Mapping[str, Iterable[object]] | None = None,
) -> Any:
    """Queue a command, or a notebook and its options, in this folder and environment.

    The arguments are the options of `gpufrac submit`; `gpu` or `mig` is needed. A notebook also
    takes `parameters`, and a `sweep` with a list of values for each parameter. Returns the job, or
    for an array or a sweep, a list of them.
    """
    request = request_for(locals())
    queued = queue(Client(), command, request)
    return queued if queued[0].get("array") else queued[0]


def jobs(*, state: str | None = None, name: str | None = None) -> list[Job]:
    """Your jobs, the oldest first. `state` and `name` filter them, as for `gpufrac jobs`."""
    return filtered(Client().own_jobs(), state, name)


def logs(job: Meant) -> str:
    """All that a job has printed so far."""
    client, output, words = Client(), bytearray(), words_for(job)
    if len(words) != 1:
        raise BadInput(f"That is {len(words)} jobs. Ask for the log of one at a time.")
    while piece := client.logs(words[0], len(output)):
        output += piece
    return output.decode(errors="replace")


def _as_asked(meant: object, found: list[Job]) -> Any:
    """Someone who names one job by its id gets one job back. Anyone else gets a list."""
    is_one = isinstance(meant, (str, int, Mapping)) and len(found) == 1
    names = (found[0]["id"], label_of(found[0])) if is_one else ()
    return found[0] if is_one and words_for(meant)[0] in names else found


def _selected(client: Client, verb: str, meant: object, every: bool) -> list[Job]:
    words = words_for(meant)
    is_empty_list = meant is not None and not (words or every)
    return [] if is_empty_list else client.batch(verb, jobs=words, all=every)


def wait(
    job: Meant | None = None,
    *,
    all: bool = False,
    timeout: float | str | None = None,
    progress: bool = True,
) -> Any:
    """Wait for a job to end, and return it. This kernel's GPU memory may be lent meanwhile.

    For a list, an array, a name or `all`, it returns a list. After `timeout` it raises a
    `TimeoutError`. A cell or a terminal shows a bar, unless `progress` is false.
    """
    client = Client()
    ended = until_ended(client, _selected(client, "find", job, all), seconds_of(timeout), progress)
    pickles.tidy(client)
    return _as_asked(job, ended)


def cancel(job: Meant | None = None, *, all: bool = False) -> Any:
    """Stop jobs or take them off the queue, wait for that, and return them as `wait` does."""
    client = Client()
    ended = until_ended(client, _selected(client, "cancel", job, all), progress=False)
    pickles.tidy(client)
    return _as_asked(job, ended)


def rerun(
    job: Meant,
    *,
    gpu: float | str | None = None,
    limit: float | str | None = None,
    compute: float | str | None = None,
    compute_limit: float | str | None = None,
    priority: int | None = None,
) -> Any:
    """Repeat a job, or the failures of an array, as new jobs. Returns them as `submit` does."""
    change, client = read_share(locals(), by="option"), Client()
    secrets = {} if client.is_remote else environment.secrets_in(os.environ)
    repeats = client.batch("rerun", jobs=words_for(job), secrets=secrets, **change)
    return repeats if repeats[1:] or repeats[0]["array"] else repeats[0]
