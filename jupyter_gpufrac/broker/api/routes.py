"""Every route: its handler, what it takes and what it answers.

`python docs/generate.py` turns the public ones into the OpenAPI description and
docs/reference/routes.md.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...clients import wire, wire_requests
from ...common.share_fields import FIELDS, JOB_FIELDS, RESIZE_FIELDS, Field
from . import admissions, batches, bookings, claims, external, jobs, node, nvml_view, reports, watch
from .base import Handler


@dataclass(frozen=True)
class Route:
    """One method at one path. `{id}` in the path stands for a name."""

    method: str
    path: str
    handler: type[Handler]
    summary: str
    answer: type  # `bytes` for an answer that is not JSON
    body: type | None = None
    share: tuple[Field, ...] = ()  # the body has these keys too
    query: Mapping[str, str] = field(default_factory=dict)  # each parameter, with its help
    over_tcp: bool = False  # an admin's page on another machine may call it too

    @property
    def pattern(self) -> str:
        return self.path.replace("{id}", "([^/]+)")


_WHOSE = "Show only this user's records. Users who are not administrators always get their own."
PUBLIC = (
    Route(
        "GET",
        "/status",
        node.Status,
        "Show the node's GPUs, claims and jobs.",
        wire.Status,
        over_tcp=True,
    ),
    Route(
        "GET",
        "/watch",
        watch.Watch,
        "Wait for your claim or jobs to change, for up to 20 s.",
        wire.Watched,
        query={"version": "The `version` from the previous answer, if there was one."},
    ),
    Route("GET", "/claims/{id}", claims.OneClaim, "Show a claim.", wire.FreshClaim),
    Route(
        "POST",
        "/claims/{id}/park",
        claims.Park,
        "Move a notebook server's GPU memory to host RAM.",
        wire.MovedClaim,
        wire_requests.Move,
        over_tcp=True,
    ),
    Route(
        "POST",
        "/claims/{id}/resume",
        claims.Resume,
        "Bring a notebook server's GPU memory back.",
        wire.MovedClaim,
        wire_requests.Move,
    ),
    Route(
        "POST",
        "/claims/{id}/keep",
        claims.Keep,
        "Stop a notebook server's idle memory from being lent.",
        wire.OwnClaim,
        wire_requests.Keep,
    ),
    Route(
        "POST",
        "/claims/{id}/resize",
        claims.Resize,
        "Change a claim's share. You can give a user's name in place of their server's claim id.",
        wire.OwnClaim,
        wire_requests.Resize,
        RESIZE_FIELDS,
        over_tcp=True,
    ),
    Route("GET", "/jobs", jobs.Queue, "List your jobs.", wire.Jobs),
    Route("POST", "/jobs", jobs.Queue, "Queue a job.", wire.Job, wire_requests.NewJob, JOB_FIELDS),
    Route(
        "GET",
        "/jobs/{id}",
        jobs.OneJob,
        "Show a job.",
        wire.Job,
        query={"until": "With `started` or `ended`, wait up to 20 s for the job to start or end."},
    ),
    Route(
        "GET",
        "/jobs/{id}/logs",
        jobs.Logs,
        "Read up to 1 MiB of a job's output.",
        bytes,
        query={"offset": "The first byte to read. A negative offset counts from the end."},
    ),
    Route(
        "POST",
        "/jobs/{id}/cancel",
        jobs.Cancel,
        "Cancel a job. It may not have ended yet when the answer comes.",
        wire.Job,
        over_tcp=True,
    ),
    Route(
        "POST",
        "/gpus/{id}/drain",
        node.Drain,
        "Take a GPU out of use, or put it back. For administrators.",
        wire.Gpu,
        wire_requests.Drain,
        over_tcp=True,
    ),
    Route(
        "POST",
        "/gpus/{id}/clear",
        node.Clear,
        "Allow parking again after the driver has lost a process. For administrators.",
        wire.Gpu,
    ),
    Route(
        "POST",
        "/disable",
        node.Disable,
        "Turn gpufrac off on this node, or on again. For administrators.",
        wire.Disabled,
        wire_requests.Disable,
    ),
    Route(
        "GET", "/bookings", bookings.Bookings, "List the bookings.", wire.Bookings, over_tcp=True
    ),
    Route(
        "POST",
        "/bookings",
        bookings.Bookings,
        "Book a pool or an amount, for a group or a user. For administrators.",
        wire.Booking,
        wire_requests.NewBooking,
        over_tcp=True,
    ),
    Route(
        "POST",
        "/bookings/{id}/cancel",
        bookings.Cancel,
        "Cancel a booking. For administrators.",
        wire.Nothing,
        over_tcp=True,
    ),
    Route(
        "GET",
        "/events",
        reports.Events,
        "List recent events.",
        wire.Events,
        query={
            "limit": "The most events to list. The default is 100.",
            "since": "List only events since this Unix time.",
            "every": "With 1, also list the extra kinds of event, such as waits.",
            "user": _WHOSE,
        },
        over_tcp=True,
    ),
    Route(
        "GET",
        "/usage",
        reports.Usage,
        "Report GPU-hours.",
        wire.Usage,
        query={
            "since": "The start of the report, as a Unix time.",
            "until": "The end of the report, as a Unix time.",
            "by": "The period that each row covers: `day`, `week`, `month` or `all`.",
            "per": "Give a row for each `user`, `group` or `job`. The default is `user`.",
            "user": _WHOSE,
        },
        over_tcp=True,
    ),
    Route(
        "GET",
        "/metrics",
        reports.Metrics,
        "Read the Prometheus metrics. For administrators.",
        bytes,
    ),
)
# Kernels, servers and hubs live for weeks, so these must keep working for every release too.
PRIVATE = (
    Route("GET", "/gate/1", node.Gate, "Connect a process's gate to the broker.", bytes),
    Route("GET", "/nvml/1", nvml_view.NvmlView, "Say what NVML should show.", bytes),
    Route("GET", "/why", reports.Why, "Explain why a user or a job has had to wait.", wire.Story),
    Route(
        "GET",
        "/login",
        admissions.Login,
        "List the environment variables that the login hook sets.",
        wire.Variables,
    ),
    Route(
        "GET",
        "/environment",
        claims.Environment,
        "List the environment variables that a claim sets.",
        wire.Variables,
    ),
    Route("GET", "/claims/{id}/room", claims.Room, "Say how far a share can grow.", wire.Room),
    Route(
        "POST",
        "/tickets",
        admissions.Tickets,
        "Note a server that has no GPU.",
        wire.Variables,
        wire_requests.Ask,
    ),
    Route(
        "POST",
        "/claims/{id}/interrupt",
        claims.Interrupt,
        "Say that a kernel has been interrupted.",
        wire.Nothing,
        wire_requests.Interrupt,
    ),
    Route(
        "POST",
        "/offers",
        admissions.Offers,
        "Say which shares could be admitted now.",
        wire.Offers,
        wire_requests.Ask,
    ),
    Route(
        "POST",
        "/claims",
        admissions.Claims,
        "Admit a notebook server.",
        wire.NewClaim,
        wire_requests.Admit,
        FIELDS,
    ),
    Route(
        "POST",
        "/release",
        admissions.Release,
        "End a server's claim.",
        wire.Nothing,
        wire_requests.Release,
    ),
    Route(
        "POST",
        "/claims/{id}/confirm",
        claims.Confirm,
        "Say that a server has started.",
        wire.Nothing,
        wire_requests.Confirm,
    ),
    Route(
        "POST",
        "/claims/{id}/kernels",
        claims.Kernels,
        "Report on a server's kernels.",
        wire.Worked,
        wire_requests.Kernels,
    ),
    Route(
        "POST",
        "/jobs/{id}/finish",
        jobs.Finish,
        "Say how a job in the foreground has ended.",
        wire.Job,
        wire_requests.Finish,
    ),
    *(
        Route("POST", f"/batch/{verb}", handler, summary, wire.Jobs, body, share)
        for verb, handler, summary, body, share in (
            ("submit", batches.Submit, "Queue jobs.", wire_requests.Submission, JOB_FIELDS),
            ("find", batches.Find, "Show jobs.", wire_requests.Selection, ()),
            ("cancel", batches.Cancel, "Cancel jobs.", wire_requests.Selection, ()),
            ("resize", batches.Resize, "Resize jobs.", wire_requests.Selection, RESIZE_FIELDS),
            ("rerun", batches.Rerun, "Repeat jobs.", wire_requests.Rerun, RESIZE_FIELDS),
        )
    ),
    Route(
        "POST",
        "/batch/wait",
        batches.Wait,
        "Wait for one of some jobs to end.",
        wire.JobProgress,
        wire_requests.Wait,
    ),
    Route("GET", "/placed", external.External, "List the external claims.", wire.ExternalClaims),
    Route(
        "POST",
        "/placed",
        external.External,
        "Admit an external claim.",
        wire.ExternalClaim,
        wire_requests.AdmitExternal,
        FIELDS,
    ),
    Route(
        "GET", "/placed/{id}", external.OneExternal, "Show an external claim.", wire.ExternalClaim
    ),
)
