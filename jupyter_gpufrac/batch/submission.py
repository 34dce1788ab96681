"""Sends a job or an array to the broker, with this process's folder and environment."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Union

from ..clients.http import Client, Json
from ..common.arrays import parse_array
from ..common.share_fields import read_share
from ..common.units import parse_duration
from ..errors import BadInput
from .commands import Work, task
from .notebooks import notebook_work
from .parameters import as_json

if TYPE_CHECKING:
    from ..clients.wire import Job
    from ..clients.wire_requests import JobSetting

Command = Union["Sequence[str | os.PathLike[str]]", "os.PathLike[str]"]
# A job's id or name, an array's id, a job as a dict, or a list of any of those.
Meant = Union[str, int, "Mapping[str, Any]", "Sequence[Any]"]
_NEED_PREPARING = ("array", "at_once", "parameters", "sweep")


def words_for(meant: object) -> list[str]:
    """Return the words by which the broker knows these jobs."""
    if meant is None:
        return []
    if isinstance(meant, (str, int)):
        return [str(meant)]
    if isinstance(meant, Mapping) and "id" in meant:
        return [str(meant["id"])]
    if isinstance(meant, Mapping) or not hasattr(meant, "__iter__"):
        raise BadInput(
            f"A {type(meant).__name__} is not a job. Give an id, or what submit returned."
        )
    return [word for each in meant for word in words_for(each)]


def seconds_of(duration: float | str | None) -> float | None:
    """Return a duration in seconds, whether it is given as a number or as text such as "30m"."""
    return parse_duration(duration) if isinstance(duration, str) else duration


def _array_text(array: object) -> str | None:
    if array is None or isinstance(array, (str, int)):
        return None if array is None else str(array)
    return ",".join(words_for(as_json("array", array)))


def request_for(options: Mapping[str, Any]) -> Json:
    """Turn the keyword arguments of `jupyter_gpufrac.submit` into a request."""
    given = options.get
    return {
        **read_share(options, by="option"),
        "guaranteed": bool(given("guaranteed")),
        "restartable": bool(given("restartable")),
        "time_limit": seconds_of(given("time")),
        "idle_after": seconds_of(given("idle_after")),
        "name": given("name"),
        "after": words_for(given("after")),
        "array": _array_text(given("array")),
        "at_once": given("at_once"),
        **{
            key: {name: as_json(name, value) for name, value in given(key, {}).items()}
            for key in ("parameters", "sweep")
            if given(key)
        },
    }


def kernel_shell() -> Any:
    """Return the IPython shell in which this code runs, if there is one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _job_path() -> str:
    """A kernel is started without activating its environment, so its programs are put first."""
    path, own = os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)
    found = shutil.which(os.path.basename(sys.executable), path=path)
    return f"{own}:{path}" if kernel_shell() and found != sys.executable else path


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
    return {"cwd": folder, "environment": {**os.environ, "PATH": _job_path()}, "umask": umask}


def _words(command: Command) -> list[str]:
    words = [command] if isinstance(command, (str, os.PathLike)) else command
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words]


def indices_in(request: Json) -> list[int] | None:
    """Return the indices of the array that a request asks for, if it does."""
    return None if request.get("array") is None else parse_array(str(request["array"]))[0]


def _command_work(words: list[str], indices: Sequence[int | None]) -> Work:
    if kernel_shell() and words[:1] in (["python"], ["python3"]):
        found = shutil.which(words[0], path=_job_path())
        if not found or os.path.dirname(found) != os.path.dirname(sys.executable):
            tasks = [task(index) for index in indices]
            return Work([sys.executable, *words[1:]], tasks, name=shlex.join(words))
    if not (words and shutil.which(words[0], path=_job_path())):
        raise BadInput(
            f"There is no command {''.join(words[:1])!r} that can be run. Check its name and your "
            "PATH; for a script, put its interpreter first, as in `-- python train.py`."
        )
    return Work(words, [task(index) for index in indices])


@contextmanager
def prepared(command: Command, request: Json) -> Iterator[Work]:
    """Yield what is to be run. An error in the block undoes any preparing."""
    words, indices = _words(command), indices_in(request)
    parameters, sweep = request.get("parameters") or {}, request.get("sweep") or {}
    if words and words[0].lower().endswith(".ipynb"):
        with notebook_work(words, indices, parameters, sweep) as work:
            yield work
    elif parameters or sweep:
        raise BadInput("Only a notebook takes parameters or a sweep. For a script, use an array.")
    else:
        yield _command_work(words, indices or (None,))


def send(client: Client, work: Work, request: Json, foreground: bool = False) -> list[Job]:
    """Queue work that has been prepared."""
    at_once = request.get("at_once")
    if at_once is not None and not (isinstance(at_once, int) and at_once > 0):
        raise BadInput(f"--at-once is {at_once!r}. Give a whole number above 0.")
    if at_once and work.tasks[0]["index"] is None:
        raise BadInput("--at-once is for an array or a sweep. Add --array, or leave it out.")
    if request.get("array") is not None:
        at_once = at_once or parse_array(str(request["array"]))[1]
    body = {key: value for key, value in request.items() if key not in _NEED_PREPARING}
    body.update(command=work.command, name=request.get("name") or work.name)
    body["setting"] = None if foreground else _setting()
    if work.kind == "command" and work.tasks[0]["index"] is None:
        return [client.submit(**body)]
    return client.batch("submit", **body, kind=work.kind, tasks=work.tasks, at_once=at_once)


def queue(client: Client, command: Command, request: Json) -> list[Job]:
    """Queue a command or a notebook, as one job or as an array."""
    if client.is_remote:  # the hub's server prepares it, there where it will run
        return client.batch("submit", **{**request, "command": _words(command)})
    with prepared(command, request) as work:
        return send(client, work, request)
