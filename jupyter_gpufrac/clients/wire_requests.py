"""The bodies of requests to the broker, each declared once. `wire` has the answers.

The broker checks each body against its type. A key that may be null may also be left out. Where a
request names a share, it also has the keys in `common/share_fields.py`.
"""

from typing import Annotated, TypedDict


class Move(TypedDict):
    """Which processes of a claim to park or resume."""

    kernel: Annotated[
        bool | int | None,
        "A kernel's process id, or true for the caller's kernel. By default all processes move.",
    ]
    wait: Annotated[
        bool | None, "If false, the answer comes at once. By default it waits for up to 20 s."
    ]
    if_slow: Annotated[
        bool | None, "If true, resume only processes that would take over 8 s to resume."
    ]


class Keep(TypedDict):
    """How long a claim's memory should not be lent."""

    seconds: Annotated[float, "The time in seconds. 0 lets the memory be lent again."]


class Resize(TypedDict):
    """A change to a claim's share. What is not given stays as it is."""

    burst: Annotated[bool | None, "If false, the limit is made equal to the guarantee."]


class JobSetting(TypedDict):
    """Where and how a job's command is run."""

    cwd: Annotated[str, "The folder in which the command runs."]
    environment: Annotated[dict[str, str], "The command's environment variables."]
    umask: Annotated[int, "The command's umask."]


class NewJob(TypedDict):
    """A job to queue. It needs `size` or `mig`."""

    command: Annotated[list[str], "The program, and its arguments."]
    setting: Annotated[JobSetting | None, "How to run it. Only `gpufrac run` leaves this out."]
    guaranteed: Annotated[
        bool | None, "If true, the job is never paused while it stays within its share."
    ]
    restartable: Annotated[bool | None, "If true, the job may be stopped and queued again."]
    name: Annotated[str | None, "A name to show for the job."]
    time_limit: Annotated[float | None, "The job's maximum run time, in seconds."]
    idle_after: Annotated[
        float | None, "Lend the job's memory after this many seconds without GPU work."
    ]
    after: Annotated[list[str] | None, "Jobs or arrays that must succeed before it starts."]


class Drain(TypedDict):
    """Whether a GPU takes new work."""

    drained: Annotated[bool, "If true, the GPU takes no new servers or jobs."]


class Disable(TypedDict):
    """Whether gpufrac manages the node."""

    disabled: Annotated[
        bool, "If true, parked memory is restored, and limits are no longer enforced."
    ]


class NewBooking(TypedDict):
    """A booking to make. It needs `pool` or `size`, and `group` or `user`."""

    pool: Annotated[str | None, "The pool to book. With `size`, the pool to take that amount from."]
    size: Annotated[str | float | None, "An amount, such as 0.5, '20GiB' or 2."]
    group: Annotated[str | None, "The group that the booking is for."]
    user: Annotated[str | None, "The user that the booking is for."]
    make_borrowers: Annotated[
        bool | None, "If true, servers that are in the way lose their guarantees, and borrow."
    ]
    start: Annotated[str, "When it begins, such as '2027-01-31 14:00' or 'monday 14:00'."]
    seconds: Annotated[float, "How long the booking lasts, in seconds."]
    weekly: Annotated[bool | None, "If true, the booking repeats every week."]
    until: Annotated[str | None, "The date of the last day of a weekly booking."]


# The rest is private: it is only for the spawner, the server extension and the cluster adapters.


class Task(TypedDict):
    """What is particular to one job of a submission."""

    index: Annotated[int | None, "Its index. Only a job of an array has one."]
    arguments: Annotated[list[str], "The arguments that follow the command."]
    parameters: Annotated[dict[str, str], "A notebook's parameters, as text to show."]
    output: Annotated[str, "The notebook that it writes."]


class Submission(NewJob):
    """One job, or an array."""

    kind: Annotated[str | None, "One of `JobKind`."]
    tasks: Annotated[list[Task] | None, "One for each job."]
    at_once: Annotated[int | None, "How many jobs of the array may run at once."]
    join: Annotated[str | None, "An array of the caller's to add the jobs to."]
    once: Annotated[bool | None, "Its files are deleted when it ends, so it cannot be rerun."]


class Selection(TypedDict):
    """Some jobs."""

    jobs: Annotated[list[str] | None, "Ids of jobs or arrays, ARRAY_INDEX, or names."]
    all: Annotated[bool | None, "All the caller's jobs that have not ended."]
    own: Annotated[bool | None, "Only the caller's own, even for an administrator."]


class Wait(TypedDict):
    """A wait until one of some jobs ends."""

    ids: Annotated[list[str], "The jobs."]
    seconds: Annotated[float, "The most seconds to wait before answering."]
    lending: Annotated[str | None, "`begin`, `continue` or `end` lending the caller's memory."]


class Rerun(Selection):
    """Jobs to repeat."""

    secrets: Annotated[dict[str, str], "The caller's variables that are not kept for a rerun."]


class Admit(TypedDict):
    """A notebook server's claim. Only the hub and administrators may give the first five keys."""

    key: Annotated[str | None, "The hub's name for it. It replaces a claim with the same key."]
    user: Annotated[str | None, "Its owner, if that is not the caller."]
    groups: Annotated[list[str] | None, "Its owner's groups."]
    start_timeout: Annotated[float | None, "It is for a server that must start within this time."]
    profiles: Annotated[list[dict[str, object]] | None, "The shares that its owner may choose."]
    borrow: Annotated[bool | None, "If its guarantee cannot be had, start it as a borrower."]
    booked: Annotated[bool | None, "Take its guarantee out of its owner's booking."]
    burst: Annotated[bool | None, "If false, the limit is made equal to the guarantee."]


class Ask(TypedDict):
    """Shares that a user is about to choose from."""

    key: Annotated[str, "The hub's name for the server."]
    user: Annotated[str | None, "The user."]
    groups: Annotated[list[str] | None, "The user's groups."]
    shares: Annotated[list[dict[str, object]], "The shares."]


class Release(TypedDict):
    """A claim to end."""

    key: Annotated[str, "The hub's name for it."]


class Confirm(TypedDict):
    """The news that a claim's server has started."""

    pid: Annotated[int | None, "The server's process id, if it is on this machine."]


class KernelReport(TypedDict):
    """What one kernel has been doing."""

    pid: Annotated[int, "Its process id, as its server sees it."]
    last_at: Annotated[float | None, "When it was last active."]
    cell_at: Annotated[float | None, "When its last cell began."]
    busy: Annotated[bool, "That cell is still running."]


class Kernels(TypedDict):
    """A server's report."""

    kernels: Annotated[list[KernelReport], "All of its kernels."]


class Interrupt(TypedDict):
    """The news that a cell has been interrupted."""

    kernel: Annotated[int, "Its kernel's process id, as its server sees it."]


class Finish(TypedDict):
    """How a command under `gpufrac run` ended."""

    exit_code: Annotated[int, "Its exit code."]


class AdmitExternal(TypedDict):
    """A claim for a job of Slurm's, or a pod."""

    key: Annotated[str, "The adapter's name for it."]
    name: Annotated[str, "The name to show for it."]
    user: Annotated[str, "Its owner."]
    uid: Annotated[int | None, "The uid that it runs as."]
    gpus: Annotated[list[int | str], "Its GPUs, by UUID or device file. If empty, any."]
    borrows: Annotated[bool, "It is a loan, and not a guarantee."]
