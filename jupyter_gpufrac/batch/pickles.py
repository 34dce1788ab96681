"""The folders in which a kernel's functions and variables travel to jobs, and results come back.

They are in the user's cache folder, and closed to everyone else. /tmp would not do, since a server
may have a private one, and a job may outlast a reboot. Whoever uses a folder last deletes it. In
case that process was killed, `tidy` deletes the folders that no job or kernel needs any more.
"""

from __future__ import annotations

import hashlib
import linecache
import marshal
import os
import pickle
import shutil
import socket
import sys
import tempfile
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..clients.http import Client
from ..clients.states import ENDED
from ..errors import BadInput, GPUFracError

RESULT = "result.pickle"
_GIVEN, _CONTEXT, _JOBS, _READER = "given.pickle", "context.pickle", "jobs", "reader"


def _root(client: Client) -> Path:
    """Several machines may share one home folder, and each has job ids of its own."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    broker = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {client.path}")).hexdigest()[:12]
    return Path(cache, f"gpufrac-{os.geteuid()}", broker)


def _identity(pid: int) -> str:
    """Return a process's id and start time, or nothing if it has ended."""
    with suppress(OSError):
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return "" if state == b"Z" else f"{pid} {int(rest[18])}"
    return ""


def new_folder(client: Client) -> Path:
    """Make a folder, which is kept for as long as this process lives or until `hand_over`."""
    root = _root(client)
    try:
        root.parent.mkdir(0o700, parents=True, exist_ok=True)
        root.mkdir(0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=root))
        (folder / _READER).write_text(_identity(os.getpid()))
    except OSError as error:
        raise GPUFracError(
            f"Cannot keep a job's files in {root}: {error.strerror}. Make room there, or set "
            "XDG_CACHE_HOME to another folder."
        ) from None
    return folder


def hand_over(folder: Path, job_or_array: str, reads_result: bool) -> None:
    """Keep a folder until these jobs have ended, and with `reads_result` while we live too."""
    with suppress(OSError):
        (folder / _JOBS).write_text(job_or_array)
        if not reads_result:
            (folder / _READER).write_text("")


def remove(folder: Path) -> None:
    """Delete a folder, if it is still there."""
    shutil.rmtree(folder, ignore_errors=True)


def _is_read(folder: Path) -> bool:
    reader = (folder / _READER).read_text()
    return bool(reader) and reader == _identity(int(reader.split()[0]))


def tidy(client: Client, but_for: str = "") -> None:
    """Delete the folders that nothing needs, or nothing but this job."""
    with suppress(OSError, GPUFracError):
        unread = []
        for folder in _root(client).iterdir():
            with suppress(OSError, ValueError):
                unread += [] if _is_read(folder) else [folder]
        jobs = client.own_jobs() if unread else []
        unfinished = [job for job in jobs if job["state"] not in ENDED and job["id"] != but_for]
        needed = {name for job in unfinished for name in (job["id"], job["array"])}
        for folder in unread:
            with suppress(OSError):
                if not (folder / _JOBS).exists() or (folder / _JOBS).read_text() not in needed:
                    remove(folder)


def _pickle_into(file: BinaryIO, value: object) -> None:
    try:
        import cloudpickle
    except ImportError:
        raise GPUFracError("This needs cloudpickle. Run `%pip install cloudpickle`.") from None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: object) -> object:
            """cloudpickle would drop the name of a function's cell, which tracebacks need."""
            if isinstance(each, types.CodeType):
                return marshal.loads, (marshal.dumps(each),)
            return super().reducer_override(each)

    Pickler(file, protocol=4).dump(value)


def dump(value: object, path: Path) -> None:
    """Pickle a value into a new file that only its owner can read."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        _pickle_into(file, value)


def load(path: Path) -> Any:
    """Read what `dump` has written."""
    with path.open("rb") as file:
        return pickle.load(file)


def _problem_with(value: object) -> str:
    try:
        with open(os.devnull, "wb") as nowhere:
            _pickle_into(nowhere, value)
    except Exception as error:
        return str(error).rstrip(".") or type(error).__name__
    return ""


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _parts_of(name: str, value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, types.FunctionType):
        used = {
            n: value.__globals__[n] for n in _names_in(value.__code__) if n in value.__globals__
        }
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):  # noqa: B905
            with suppress(ValueError):
                used[variable] = cell.cell_contents
        yield from ((f"{n}, which {value.__name__} uses,", part) for n, part in used.items())
    elif isinstance(value, dict):
        yield from ((f"{name} (its item {key!r})", part) for key, part in list(value.items())[:100])
    elif not isinstance(value, (type, types.ModuleType)):
        attributes = getattr(value, "__dict__", {})
        yield from ((f"{name} (its attribute {key})", part) for key, part in attributes.items())


def _culprit(parts: Iterable[tuple[str, object]], seen: set[int]) -> str:
    """Name the innermost part that cannot be pickled."""
    for name, value in parts:
        problem = "" if id(value) in seen else _problem_with(value)
        seen.add(id(value))
        if problem:
            return _culprit(_parts_of(name, value), seen) or f"{name} cannot be pickled ({problem})"
    return ""


def write_given(folder: Path, value: object, parts: Mapping[str, object]) -> None:
    """Pickle what a job is given. If that fails, say which of these parts is the cause."""
    cells = {name: entry for name, entry in list(linecache.cache.items()) if entry[1:2] == (None,)}
    try:
        dump((sys.path, cells), folder / _CONTEXT)
        dump(value, folder / _GIVEN)
    except GPUFracError:
        raise
    except Exception as error:
        culprit = _culprit(parts.items(), set())
        if not culprit:
            raise GPUFracError(f"Cannot write the job's variables in {folder}: {error}.") from None
        raise BadInput(
            f"Nothing was submitted: {culprit}. Create it inside the job instead."
        ) from None


def read_given(folder: Path) -> Any:
    """In a job, load what it is given. It also gets the kernel's `sys.path` and cells' source."""
    path, cells = load(folder / _CONTEXT)
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    linecache.cache.update(cells)
    return load(folder / _GIVEN)
