"""A `concurrent.futures.Executor` whose calls run as jobs. `in_job/call.py` runs each one.

All calls of one executor are one array. A thread follows them, and completes their futures.
"""

from __future__ import annotations

import atexit
import concurrent.futures as futures
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..clients.http import Client
from ..clients.job_wording import job_standing, label_of
from ..common.share_fields import check_keys
from ..errors import BadInput, GPUFracError
from . import pickles
from .commands import Work, in_job, task
from .submission import request_for, send
from .waiting import Follower

if TYPE_CHECKING:
    from ..clients.wire import Job

T = TypeVar("T")
LOOK_EVERY = 0.5  # for new calls, and for whether anyone waits
LOG_END = 2000
_OPTIONS = (
    *("limit", "compute", "compute_limit", "priority", "guaranteed", "restartable", "name"),
    *("model", "time", "isolated", "mig", "idle_after", "after"),
)


class RemoteTraceback(Exception):
    """The traceback of an exception in a job. It is shown as that exception's cause."""


class _Call(futures.Future):  # type: ignore[type-arg]
    def __init__(self, job: Job, folder: Path) -> None:
        super().__init__()
        self.job_id = job["id"]
        self.folder = folder
        self.has_begun = False  # or it has been cancelled, and its waiters have been told
        self._blocked: list[None] = []

    @property
    def is_awaited(self) -> bool:
        """`wait` and `as_completed` never call a future. They only add to its waiters."""
        return bool(self._blocked or self._waiters)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._blocked.append(None)
        try:
            return super().exception(timeout)
        finally:
            self._blocked.pop()

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()


class Executor(futures.Executor):
    """Runs each function call as a job on a share of a GPU, with this Python interpreter.

    It takes the options of `submit`. At most `max_workers` calls run at a time. Each future has a
    `job_id`. While this kernel waits for results, its own GPU memory may be lent.
    """

    def __init__(
        self, gpu: float | str | None = None, *, max_workers: int | None = None, **options: Any
    ) -> None:
        check_keys(options, _OPTIONS, "an option of Executor")
        self._client = Client()
        if self._client.is_remote:
            raise BadInput("The GPUs are on the hub. Use an Executor in a kernel that runs there.")
        if (gpu is None) == (options.get("mig") is None):
            raise BadInput("An Executor needs a share for each call, as in Executor(gpu=0.25).")
        if max_workers is not None and not (isinstance(max_workers, int) and max_workers > 0):
            raise BadInput(f"max_workers is {max_workers!r}. Give a whole number above 0.")
        self._request = request_for({**options, "gpu": gpu, "at_once": max_workers})
        self._lock = threading.RLock()
        self._calls: dict[str, _Call] = {}
        self._submitted = 0
        self._is_shut_down = False
        self._is_awaited = False
        self._thread: threading.Thread | None = None
        pickles.tidy(self._client)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> futures.Future[T]:
        """Queue `fn(*args, **kwargs)`. All that it needs is copied now."""
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        name = getattr(fn, "__name__", type(fn).__name__)
        parts = {name: fn, **{f"argument {n}": each for n, each in enumerate(args, 1)}}
        parts.update({f"argument {key}": each for key, each in kwargs.items()})
        folder = pickles.new_folder(self._client)
        try:
            pickles.write_given(folder, (fn, args, kwargs), parts)
            with self._lock:
                return self._queue(name, folder)
        except BaseException:
            pickles.remove(folder)
            raise

    def _queue(self, name: str, folder: Path) -> _Call:
        work = Work(in_job("call", str(folder)), [task(self._submitted)], "call", f"call: {name}")
        (job,) = send(self._client, work, {**self._request, "once": True})
        pickles.hand_over(folder, job["id"], reads_result=True)
        self._request["join"] = job["array"]
        self._submitted += 1
        call = self._calls[job["id"]] = _Call(job, folder)
        call.add_done_callback(self._cancel_job_of)
        if self._thread is None:
            atexit.register(self._abandon)
            self._thread = threading.Thread(target=self._follow, name="gpufrac", daemon=True)
            self._thread.start()
        return call

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        """As for any executor. If one call is refused, those before it are cancelled."""
        before = set(self._calls)
        try:
            return super().map(fn, *iterables, **options)
        except BaseException:
            self._cancel_jobs(set(self._calls) - before)
            raise

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. An interrupt during the wait cancels all that have not ended."""
        self._is_shut_down = True
        for call in reversed(list(self._calls.values())) if cancel_futures else ():
            call.cancel()
        thread = self._thread
        if wait and thread and thread is not threading.current_thread():
            self._is_awaited = True
            try:
                thread.join()
            except KeyboardInterrupt:
                self._cancel_jobs(self._calls)
                raise
            finally:
                self._is_awaited = False

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._cancel_jobs(self._calls)
        self.shutdown(wait=not isinstance(error, KeyboardInterrupt))

    def _cancel_jobs(self, ids: Iterable[str]) -> None:
        with suppress(GPUFracError):  # they have ended already
            self._client.batch("cancel", jobs=list(ids))

    def _cancel_job_of(self, call: Any) -> None:
        if call.cancelled():
            self._cancel_jobs([call.job_id])

    def _abandon(self) -> None:
        """This process is ending, so nobody could read the results."""
        self._cancel_jobs(self._calls)
        for call in list(self._calls.values()):
            pickles.remove(call.folder)

    def _follow(self) -> None:
        follower = Follower(self._client, math.inf)
        while True:
            with self._lock:
                calls = dict(self._calls)
                if not calls:
                    atexit.unregister(self._abandon)
                    self._thread = None
                    break
            awaited = self._is_awaited or any(call.is_awaited for call in calls.values())
            try:
                self._take_news(follower, calls, awaited)
            except GPUFracError as error:
                for call in calls.values():
                    self._complete(call, None, error)
        follower.stop_lending()

    def _take_news(self, follower: Follower, calls: dict[str, _Call], awaited: bool) -> None:
        news = follower.news(list(calls), LOOK_EVERY, awaited)
        if news is None:
            return
        for name in news["started"]:
            _begin(calls[name])
        for name in news["forgotten"]:
            self._complete(
                calls[name], None, GPUFracError(f"The broker no longer knows job {name}.")
            )
        for job in news["ended"]:
            call = calls[job["id"]]
            if job["state"] == "cancelled":
                call.cancel()
            self._complete(call, *(self._outcome(job, call.folder)))

    def _complete(self, call: _Call, value: object, error: BaseException | None) -> None:
        pickles.remove(call.folder)
        self._calls.pop(call.job_id, None)
        _begin(call)
        if call.done():
            return
        if error is None:
            call.set_result(value)
        else:
            call.set_exception(error)

    def _outcome(self, job: Job, folder: Path) -> tuple[object, BaseException | None]:
        if not (folder / pickles.RESULT).exists():
            printed = ""
            with suppress(GPUFracError):
                printed = self._client.end_of_log(job["id"], LOG_END)[0]
            message = f"Job {label_of(job)} gave no result, and is {job_standing(job)}"
            return None, GPUFracError(f"{message} It printed:\n{printed}" if printed else message)
        try:
            value, error, traceback = pickles.load(folder / pickles.RESULT)
        except Exception as unreadable:
            error = GPUFracError(
                f"The result of job {label_of(job)} cannot be loaded: {unreadable}"
            )
            error.__cause__ = unreadable
            return None, error
        if error is not None:
            error.__cause__ = RemoteTraceback(f"in job {label_of(job)}:\n{traceback.rstrip()}")
        return value, error


def _begin(call: _Call) -> None:
    if not call.has_begun:
        call.has_begun = True
        call.set_running_or_notify_cancel()
