"""Talks to the broker: HTTP and JSON on a unix socket, or at a URL.

Standard library only, and Python 3.8, since it is loaded into kernels of any environment.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import time
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Any, Dict, cast  # noqa: UP035
from urllib.parse import quote, urlencode

from ..common import environment
from ..common.text import without_escapes
from ..errors import BadInput, BrokerAway, Forbidden, GPUFracError, NotFound, TooMuch, Unavailable
from . import remote
from .first_release import OlderBroker, with_later_keys
from .states import ENDED

if TYPE_CHECKING:
    from ..common.share_fields import ShareRequest
    from . import wire, wire_requests

Json = Dict[str, Any]  # noqa: UP006 (for other programs' JSON; `wire` has the types of ours)

NODE_SOCKET = "/run/gpufrac/broker.sock"
# How long the broker keeps a request that waits for something, before it answers anyway.
LONG_POLL = 20.0
MAX_REQUEST = 4 * 2**20  # twice the command and environment that Linux usually allows
RESTART_PATIENCE = 60.0
LOG_PIECE = 2**20  # the most of a log that one answer has
INSTANCE_PATIENCE = 45.0  # for a job to be stopped, and a MIG instance to be made in its place
_ERRORS = {kind.http_status: kind for kind in (BadInput, Forbidden, NotFound, Unavailable, TooMuch)}


def own_socket() -> str:
    """Where a broker that this user starts listens."""
    default = f"/tmp/gpufrac-{os.geteuid()}/broker.sock" if os.geteuid() else NODE_SOCKET
    return os.path.abspath(os.environ.get("GPUFRAC_SOCKET") or default)


def find_socket() -> str:
    """The user's own broker if there is one, the hub that they are connected to, or the node's."""
    path = own_socket()
    if os.environ.get("GPUFRAC_SOCKET"):
        return path
    try:
        # Anyone can make that folder in /tmp, and a job's environment holds tokens.
        mine = os.lstat(os.path.dirname(path)).st_uid == os.geteuid() and os.path.exists(path)
    except OSError:
        mine = False
    return path if mine else remote.saved().get("broker") or NODE_SOCKET


def off_marker(path: str) -> str:
    """The file beside a socket that says that its broker manages nothing. Gates look for it too."""
    return f"{path}.off"


def peer_of(connection: socket.socket) -> tuple[int, int, int]:
    """The pid, uid and gid at the other end, as the kernel tells them."""
    layout = struct.Struct("iII")
    return layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))


def _own_secret() -> str:
    if environment.lacks_its_share(os.environ):
        return os.environ[environment.TICKET]
    return os.environ.get("GPUFRAC_CLAIM", "")


class Client:
    """Calls the broker's routes. Threads can share one, as each call makes its own connection."""

    def __init__(self, path: str = "", secret: str | None = None, timeout: float = 10) -> None:
        self.path = path or find_socket()
        self.secret = _own_secret() if secret is None else secret
        self.timeout, self.is_remote = timeout, remote.is_url(self.path)
        self._through_hub = self.is_remote and not path

    @property
    def is_off(self) -> bool:
        """The node is disabled or only observed, whether or not a broker runs."""
        return os.path.exists(off_marker(self.path))

    def _on_the_socket(
        self, method: str, route: str, text: str | None, timeout: float
    ) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {quote(self.secret)}"} if self.secret else {}
        connection = HTTPConnection("gpufrac")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(timeout)
        try:
            connection.sock.connect(self.path)
            connection.request(method, route, text, headers)
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or error
            raise BrokerAway(
                f"No broker answers at {self.path} ({cause}). Start one with `gpufrac up` or "
                "`gpufrac broker`, or set GPUFRAC_SOCKET to where it listens."
            ) from None
        finally:
            connection.close()

    def send(self, method: str, route: str, body: Json | None = None, wait: float = 0) -> bytes:
        text, timeout = None if body is None else json.dumps(body), self.timeout + wait
        if text and len(text) > MAX_REQUEST:
            raise BadInput(
                f"The request is over {MAX_REQUEST >> 20} MiB. Pass large data in a file."
            )
        if self._through_hub:
            status, content = remote.ask_server(method, self.path + route, text, timeout)
        elif self.is_remote:
            status, content = remote.request(method, self.path + route, self.secret, text, timeout)
        else:
            status, content = self._on_the_socket(method, route, text, timeout)
        if status < 300:
            return content
        try:
            message = json.loads(content)["message"]
        except (ValueError, KeyError, TypeError):
            message = f"The broker answered with status {status}. See its log."
            if status == 404:
                raise OlderBroker(
                    "The broker is older than this gpufrac. Ask your administrator to restart it."
                ) from None
        raise _ERRORS.get(status, GPUFracError)(message)

    def _json(self, method: str, route: str, body: Json | None = None, wait: float = 0) -> Any:
        return json.loads(self.send(method, route, body, wait), object_hook=with_later_keys)

    def status(self) -> wire.Status:
        return cast("wire.Status", self._json("GET", "/status"))

    def offers(self, key: str, shares: list[ShareRequest], **asker: object) -> wire.Offers:
        """Whether each share could be admitted now, and the environment for having no GPU."""
        return cast(
            "wire.Offers", self._json("POST", "/offers", {"key": key, "shares": shares, **asker})
        )

    def create_claim(self, **request: object) -> wire.NewClaim:
        """A broker that hangs is given up on sooner than one that makes a MIG instance."""
        self.bookings()
        return cast("wire.NewClaim", self._json("POST", "/claims", request, INSTANCE_PATIENCE))

    def create_ticket(
        self, key: str, shares: list[ShareRequest], **asker: object
    ) -> dict[str, str]:
        """Return the variables for a server with no GPU, which may take such a share later."""
        body = {"key": key, "shares": shares, **asker}
        return dict(self._json("POST", "/tickets", body)["environment"])

    def enter_late_share(self) -> None:
        """Put this process and its later children under the claim that its server has taken."""
        if environment.lacks_its_share(os.environ):
            os.environ.update(environment.with_late_share(os.environ, self.claim_environment()))

    def claim_environment(self) -> dict[str, str]:
        return dict(self._json("GET", "/environment")["environment"])

    def interrupt(self, kernel: int) -> None:
        self._json("POST", "/claims/own/interrupt", {"kernel": kernel})

    def release_claim(self, key: str) -> None:
        self._json("POST", "/release", {"key": key})

    def admit_external(self, **request: object) -> wire.ExternalClaim:
        """Make a claim for Slurm or Kubernetes, unless it is there already."""
        return cast("wire.ExternalClaim", self._json("POST", "/placed", request))

    def external_claim(self, key: str) -> wire.ExternalClaim:
        return cast("wire.ExternalClaim", self._json("GET", f"/placed/{_segment(key)}"))

    def external_claims(self) -> wire.ExternalClaims:
        """Return all claims of Slurm or Kubernetes, and what each GPU could lend."""
        return cast("wire.ExternalClaims", self._json("GET", "/placed"))

    def claim(self, claim: str = "own") -> wire.FreshClaim:
        return cast("wire.FreshClaim", self._json("GET", f"/claims/{_segment(claim)}"))

    def confirm_claim(self, claim: str, pid: int | None) -> None:
        self._json("POST", f"/claims/{_segment(claim)}/confirm", {"pid": pid})

    def report_kernels(self, kernels: list[wire_requests.KernelReport]) -> wire.Worked:
        return cast("wire.Worked", self._json("POST", "/claims/own/kernels", {"kernels": kernels}))

    def move(
        self, direction: str, claim: str = "own", kernel: int | None = None, wait: bool = True
    ) -> wire.MovedClaim:
        """Park or resume a claim, or one kernel of it: that pid, or with True the caller's."""
        route, body = f"/claims/{_segment(claim)}/{direction}", {"kernel": kernel, "wait": wait}
        while not (answer := self._json("POST", route, body, LONG_POLL))["settled"] and wait:
            pass
        return cast("wire.MovedClaim", answer)

    def resume_if_slow(self, kernel: int | None) -> wire.MovedClaim:
        """Begin to resume a kernel whose owner has returned, if that will take long."""
        body = {"kernel": kernel, "wait": False, "if_slow": True}
        return cast("wire.MovedClaim", self._json("POST", "/claims/own/resume", body))

    def keep(self, seconds: float, claim: str = "own") -> wire.OwnClaim:
        return cast(
            "wire.OwnClaim",
            self._json("POST", f"/claims/{_segment(claim)}/keep", {"seconds": seconds}),
        )

    def watch(self, version: str = "") -> wire.Watched:
        """The caller's claim and jobs, once they have left that version, or after a while."""
        return cast(
            "wire.Watched", self._json("GET", f"/watch?version={_segment(version)}", wait=LONG_POLL)
        )

    def drain(self, gpu: str, drained: bool = True) -> wire.Gpu:
        return cast(
            "wire.Gpu", self._json("POST", f"/gpus/{_segment(gpu)}/drain", {"drained": drained})
        )

    def clear(self, gpu: str) -> wire.Gpu:
        return cast("wire.Gpu", self._json("POST", f"/gpus/{_segment(gpu)}/clear", {}))

    def disable(self, disabled: bool = True) -> wire.Disabled:
        body = {"disabled": disabled}
        while not (answer := self._json("POST", "/disable", body, LONG_POLL))["settled"]:
            pass
        return cast("wire.Disabled", answer)

    def bookings(self) -> list[wire.Booking]:
        bookings: list[wire.Booking] = self._json("GET", "/bookings")["bookings"]
        return bookings

    def book(self, **request: object) -> wire.Booking:
        return cast("wire.Booking", self._json("POST", "/bookings", request))

    def cancel_booking(self, booking: str) -> wire.Nothing:
        return cast("wire.Nothing", self._json("POST", f"/bookings/{_segment(booking)}/cancel", {}))

    def login_environment(self) -> dict[str, str]:
        return dict(self._json("GET", "/login")["environment"])

    def _report(self, kind: str, query: dict[str, object]) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self._json("GET", f"/{kind}?{urlencode(given, errors='replace')}")[kind]

    def events(self, **query: object) -> list[wire.Event]:
        return cast("list[wire.Event]", self._report("events", query))

    def why(self, about: str = "") -> list[str]:
        """Return a few lines on what has held up a job or a user, or else the caller."""
        return list(self._json("GET", f"/why?about={quote(about, errors='replace')}")["lines"])

    def usage(self, **query: object) -> list[wire.UsageRow]:
        return cast("list[wire.UsageRow]", self._report("usage", query))

    def room(self) -> wire.Room:
        return cast("wire.Room", self._json("GET", "/claims/own/room"))

    def resize(self, claim: str = "own", **change: object) -> wire.OwnClaim:
        return cast(
            "wire.OwnClaim", self._json("POST", f"/claims/{_segment(claim)}/resize", change)
        )

    def submit(self, **request: object) -> wire.Job:
        return cast("wire.Job", self._json("POST", "/jobs", request))

    def batch(self, verb: str, **request: Any) -> list[wire.Job]:
        """Submit, find, cancel, resize or rerun any number of jobs, and return them."""
        try:
            return list(self._json("POST", f"/batch/{verb}", request, LONG_POLL)["jobs"])
        except OlderBroker:
            one_by_one = {"find": self.job, "cancel": self.cancel}
            if verb not in one_by_one or request.get("all"):
                raise
            return [one_by_one[verb](job) for job in request["jobs"]]

    def progress(self, ids: list[str], seconds: float, lending: str | None) -> wire.JobProgress:
        """Wait until one of these jobs has ended, for so many seconds at most."""
        body = {"ids": ids, "seconds": seconds, "lending": lending}
        try:
            return cast("wire.JobProgress", self._json("POST", "/batch/wait", body, seconds))
        except OlderBroker:
            jobs = [self.job(job, "ended") for job in ids[:1]] + list(map(self.job, ids[1:]))
            ended = [job for job in jobs if job["state"] in ENDED]
            started = (job for job in jobs if job["state"] in ("running", "paused"))
            return {
                "ended": ended,
                "started": {j["id"]: j["state"] for j in started},
                "forgotten": [],
            }

    def job(self, job: str, until: str = "") -> wire.Job:
        """`until` is "started" or "ended"; the answer may still come before that."""
        return cast(
            "wire.Job", self._json("GET", f"/jobs/{_segment(job)}?until={until}", wait=LONG_POLL)
        )

    def await_job(self, job: wire.Job, until: str) -> wire.Job:
        """For as long as it takes, and through a restart of the broker."""
        give_up_at = None
        while job["state"] == "queued" if until == "started" else job["state"] not in ENDED:
            try:
                job, give_up_at = self.job(job["id"], until), None
            except TooMuch:  # the user's other programs are making too many requests
                time.sleep(0.2)
            except BrokerAway:
                give_up_at = give_up_at or time.monotonic() + RESTART_PATIENCE
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.2)
        return job

    def end_of_log(self, job: str, most: int) -> tuple[str, bool]:
        """Return about so many characters of plain text, and whether there is more before them."""
        tail = self.logs(job, -LOG_PIECE)
        text = without_escapes(tail.decode(errors="replace")).rstrip()
        if len(text) <= most and len(tail) < LOG_PIECE:
            return text, False
        return text[-most:].partition("\n")[2] or text[-most:], True

    def own_jobs(self) -> list[wire.Job]:
        jobs: list[wire.Job] = self._json("GET", "/jobs")["jobs"]
        return jobs

    def logs(self, job: str, offset: int = 0) -> bytes:
        """The next piece of a job's output, or nothing at its present end. -N is N from the end."""
        return self.send("GET", f"/jobs/{_segment(job)}/logs?offset={offset}")

    def cancel(self, job: str) -> wire.Job:
        return cast("wire.Job", self._json("POST", f"/jobs/{_segment(job)}/cancel", {}))

    def finish(self, job: str, exit_code: int) -> wire.Job:
        return cast(
            "wire.Job",
            self._json("POST", f"/jobs/{_segment(job)}/finish", {"exit_code": exit_code}),
        )


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace") or "-"
