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
    """Return this process's GPU share, with its guarantee, limit, use and state."""
    return Client().claim()


def park() -> FreshClaim:
    """Move this kernel's GPU memory to host RAM until its next CUDA call. Return the share."""
    Client().move("park", kernel=True)
    return share()


def resume() -> FreshClaim:
    """Bring this kernel's memory back to the GPU, wait until it is there, and return the share."""
    Client().move("resume", kernel=True)
    return share()


def keep(duration: float | str) -> OwnClaim:
    """Stop your idle GPU memory from being lent for a time, and return the share.

    Give `duration` in seconds, or as text such as "30m". With 0, the memory may be lent again.
    """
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
    """Change your GPU share, up to the size of your largest profile, and return the share.

    Anything that you leave out stays as it is. A server that started with no GPU gets a share.
    With `job`, this changes that queued job or array instead, and returns it.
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
    """Queue a command or a notebook as a job, to run in the current folder and environment.

    The arguments are the options of `gpufrac submit`. You must give `gpu` or `mig`. A notebook also
    takes `parameters`, and a `sweep` with a list of values for each parameter. This returns the
    job, or a list of jobs for an array or a sweep.
    """
    request = request_for(locals())
    queued = queue(Client(), command, request)
    return queued if queued[0].get("array") else queued[0]


def jobs(*, state: str | None = None, name: str | None = None) -> list[Job]:
    """Return your jobs, oldest first. `state` and `name` filter them, as in `gpufrac jobs`."""
    return filtered(Client().own_jobs(), state, name)


def logs(job: Meant) -> str:
    """Return everything that a job has printed so far."""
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

    If you give a list, an array, a name or `all`, this returns a list of jobs. It raises a
    `TimeoutError` after `timeout`, which is in seconds or is text such as "30m". It shows a
    progress bar in a cell or a terminal, unless `progress` is false.
    """
    client = Client()
    ended = until_ended(client, _selected(client, "find", job, all), seconds_of(timeout), progress)
    pickles.tidy(client)
    return _as_asked(job, ended)


def cancel(job: Meant | None = None, *, all: bool = False) -> Any:
    """Cancel running or queued jobs, wait until they end, and return them as `wait` does."""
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
    """Submit a job again, or an array's failed jobs. Return the new jobs as `submit` does."""
    change, client = read_share(locals(), by="option"), Client()
    secrets = {} if client.is_remote else environment.secrets_in(os.environ)
    repeats = client.batch("rerun", jobs=words_for(job), secrets=secrets, **change)
    return repeats if repeats[1:] or repeats[0]["array"] else repeats[0]
