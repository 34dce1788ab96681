"""The broker's answers, each declared once.

`python docs/generate.py` turns these types into the OpenAPI description, the JSON reference and
the widget's TypeScript types, so the text beside each key is read by users. Modules that are loaded
into kernels import this one only for type checking, because it needs Python 3.10.
"""

from typing import Annotated, Literal, TypedDict

Mode = Literal["manage", "observe", "disabled"]
ProcessState = Literal["active", "resuming", "parking", "idle", "parked", "lost"]
JobState = Literal["queued", "running", "paused", "done", "failed", "cancelled"]
WaitCause = Literal["resume", "room", "line", "turn", "loan", "time"]
InstanceState = Literal["owned", "lent", "borrowed", "free", "outside"]
StrayReason = Literal["unclaimed", "escaped", "over_limit"]
JobKind = Literal["command", "notebook", "cell", "call"]
ClaimKind = Literal["notebook", "job"]


class Error(TypedDict):
    """The answer to a request that failed."""

    message: Annotated[str, "The cause and the remedy, in words."]


class Slot(TypedDict):
    """A MIG profile, at one position on its GPU."""

    profile: Annotated[str, "The profile's name, such as 1g.5gb."]
    start: Annotated[int, "The number of the first memory slice that it takes."]
    width: Annotated[int, "How many memory slices it takes."]
    memory: Annotated[int, "Its memory, in bytes."]


class Instance(Slot):
    """A MIG instance that is on a GPU."""

    uuid: Annotated[str | None, "Its UUID, once it can be used."]
    by_admin: Annotated[
        bool, "True if an administrator made it. gpufrac never destroys such an instance."
    ]
    state: Annotated[
        InstanceState, "Whether the instance is in use, and by an owner or a borrower."
    ]


class ClaimInstance(Slot):
    """The MIG instance of a claim."""

    uuid: Annotated[str | None, "Its UUID, once it has been made."]
    lent: Annotated[bool, "True if a job has borrowed the instance."]


class Mig(TypedDict):
    """The profiles and instances of a GPU in MIG mode."""

    width: Annotated[int, "How many memory slices the GPU has."]
    profiles: Annotated[list[str], "All the MIG profiles that the GPU supports."]
    available: Annotated[list[str], "The profiles that a new guarantee could have now."]
    instances: Annotated[list[Instance], "The instances that exist on the GPU."]


class MemorySplit(TypedDict):
    """How a GPU's memory is used. The parts add up to its usable memory."""

    used: Annotated[int, "The bytes that are guaranteed, and used by their owners."]
    lent: Annotated[int, "The bytes that are guaranteed, and used by borrowers."]
    idle: Annotated[int, "The bytes that are guaranteed, and not in use."]
    borrowed: Annotated[int, "The bytes that are not guaranteed, and used by borrowers."]
    outside: Annotated[int, "The bytes used by programs that have no claim."]
    free: Annotated[int, "The bytes that are neither guaranteed nor in use."]


class Device(TypedDict):
    """The facts about a GPU that do not change."""

    index: Annotated[int, "The GPU's number, as in nvidia-smi."]
    uuid: Annotated[str, "The GPU's UUID."]
    name: Annotated[str, "The GPU's model."]
    memory_total: Annotated[int, "The GPU's total memory, in bytes."]
    memory_usable: Annotated[
        int, "The bytes that can be shared out. A share is a fraction of this."
    ]
    pool: Annotated[str, "The name of the GPU's pool."]
    overcommit: Annotated[float, "How many times over its memory may be guaranteed."]


class Gpu(Device):
    """A GPU, and how it is used now."""

    drained: Annotated[bool, "True if the GPU takes no new servers or jobs."]
    booked_for: Annotated[str | None, "The group that has the current or next booking."]
    problem: Annotated[str | None, "Why parking has stopped on the GPU, if it has."]
    memory_set_aside: Annotated[int, "The memory kept for a desktop or other programs."]
    memory_used: Annotated[int, "The memory in use, according to the driver."]
    memory_split: Annotated[MemorySplit, "How the usable memory is being used."]
    memory_promised: Annotated[int, "The memory that is guaranteed, or cannot be parked."]
    memory_unpromised: Annotated[int, "The memory that can still be guaranteed."]
    compute_unpromised: Annotated[
        float, "The fraction of compute time that can still be guaranteed."
    ]
    mig: Annotated[Mig | None, "Its instances, if it is in MIG mode."]
    busy: Annotated[float | None, "The fraction of the last 10 s spent computing, if known."]
    busy_claims: Annotated[int, "How many servers and jobs computed on it in that time."]


Wait = TypedDict(
    "Wait",
    {
        "for": Annotated[WaitCause, "What the process is waiting for."],
        "since": Annotated[float, "When the wait began."],
        "expected": Annotated[float | None, "The seconds that a resume should take."],
        "place": Annotated[int | None, "Its position in the line, counting from 1."],
    },
)
Wait.__doc__ = "Why a process is waiting."


class Process(TypedDict):
    """A process that uses CUDA under a claim."""

    pid: Annotated[int, "The process id."]
    kernel: Annotated[int | None, "The process id of its kernel, as the server sees it."]
    state: Annotated[ProcessState, "What the process is doing."]
    used: Annotated[int, "The bytes that it has on the GPU."]
    parked: Annotated[int, "The bytes that it has parked in host RAM."]
    wait: Annotated[Wait | None, "Why it is waiting, if it is."]
    note: Annotated[str, "A note about the process for its owner. This may be empty."]
    gate: Annotated[str | None, "The version of its gate, if that is connected to the broker."]


class Claim(TypedDict):
    """A share that has been admitted, for a notebook server or a job."""

    id: Annotated[str, "The claim's id. A job's claim has the same id as the job."]
    user: Annotated[str, "The user who owns the claim."]
    kind: Annotated[ClaimKind, "Whether the claim is for a notebook server or a job."]
    gpu: Annotated[str, "The UUID of its first GPU."]
    gpus: Annotated[list[str], "The UUIDs of all its GPUs."]
    instance: Annotated[ClaimInstance | None, "Its MIG instance, if it has one."]
    guarantee: Annotated[int, "The guaranteed GPU memory, in bytes."]
    deferred: Annotated[int, "The guarantee that it gets once another group's booking has ended."]
    awaited: Annotated[int, "The guarantee that it is waiting for. Until then it borrows."]
    place: Annotated[int | None, "Its position in the line for a guarantee, counting from 1."]
    login: Annotated[bool, "True if the claim is for its owner's logins, such as by SSH."]
    limit: Annotated[int, "The most GPU memory that it may use, in bytes."]
    compute: Annotated[float | None, "The fraction of the GPU's compute time that it asked for."]
    compute_limit: Annotated[float, "The largest fraction of compute time that it may use."]
    priority: Annotated[int, "Its priority for compute time. A higher number goes first."]
    used: Annotated[int, "The bytes that it has on the GPU."]
    parked: Annotated[int, "The bytes that it has parked in host RAM."]
    state: Annotated[ProcessState, "The state of its most active process."]
    kept_until: Annotated[float | None, "The time until which its memory will not be lent."]
    processes: Annotated[list[Process], "The CUDA processes that run under the claim."]
    busy: Annotated[float | None, "Its fraction of the GPU's time in the last 10 s, if known."]
    sharing_with: Annotated[
        int, "How many other servers and jobs computed on its GPU in that time."
    ]
    idle_since: Annotated[float | None, "When it last used the GPU, if it is idle or parked."]
    lent: Annotated[int, "The bytes of its guarantee that others are using."]
    server: Annotated[str | None, "The name of its server, if that is a named server."]
    notice: Annotated[str | None, "A notice for its owner, if its GPU is drained or has failed."]


class OwnClaim(Claim):
    """A claim, with what its owner needs to know in order to change it."""

    card: Annotated[Device | None, "Its first GPU, unless that has gone."]
    max_guarantee: Annotated[int, "The largest guarantee that its owner may resize it to."]
    max_limit: Annotated[int, "The largest limit that its owner may resize it to."]
    max_keep: Annotated[float, "The longest `keep` that its owner may ask for, in seconds."]


class FreshClaim(OwnClaim):
    """A claim that has just been read."""

    free: Annotated[int, "The memory that it could allocate now."]


class MovedClaim(OwnClaim):
    """A claim that was asked to park or to resume."""

    settled: Annotated[bool, "True if the move has ended. Ask again until it has."]
    size: Annotated[int, "The bytes that are moved."]


class NewClaim(OwnClaim):
    """A claim that has just been made."""

    environment: Annotated[
        dict[str, str], "The environment variables that a process needs to use the claim."
    ]


class _Runnable(TypedDict, total=False):
    environment: Annotated[
        dict[str, str], "The environment variables of its claim. Only `gpufrac run` gets them."
    ]


class Job(_Runnable):
    """A batch job. The id of one that Slurm or Kubernetes runs begins with `job-`."""

    id: Annotated[str, "The job's id."]
    user: Annotated[str, "The user who submitted the job."]
    state: Annotated[JobState, "The job's state."]
    exit_code: Annotated[int | None, "Its exit code, if it has ended with one."]
    share: Annotated[str, "The amount of a GPU that it asked for, as that was typed."]
    mig_profile: Annotated[str | None, "The MIG profile that it gets."]
    command: Annotated[list[str], "The command and its arguments."]
    name: Annotated[str, "Its name, or else its command."]
    submitted: Annotated[float, "When it was submitted."]
    restarts: Annotated[int, "How many times it has been stopped and queued again."]
    interrupted: Annotated[bool, "True if it failed because the machine was shut down."]
    model: Annotated[str | None, "The GPU model that it asked for."]
    time_limit: Annotated[float | None, "Its maximum run time, in seconds."]
    idle_after: Annotated[
        float | None, "The seconds without GPU work after which its memory may be lent."
    ]
    timed_out: Annotated[bool, "True if it was stopped at its time limit."]
    stopping: Annotated[bool, "True if it has been told to stop."]
    reason: Annotated[str | None, "Why it is waiting, or why it was never started, in words."]
    kind: Annotated[JobKind, "What was submitted. A `call` comes from an `Executor`."]
    array: Annotated[str | None, "The id of its array. No job has that id."]
    index: Annotated[int | None, "Its index in the array."]
    after: Annotated[list[str], "The jobs and arrays that must succeed before it starts."]
    parameters: Annotated[dict[str, str], "A notebook's parameters, as they are written in Python."]
    output: Annotated[str | None, "The path of the notebook that it writes."]
    rerun_as: Annotated[str | None, "The id of the job that repeats it."]
    started: Annotated[float | None, "When it first started."]
    ended: Annotated[float | None, "When it ended."]
    gpus: Annotated[list[int], "The numbers of the GPUs on which it runs, or last ran."]
    time_paused: Annotated[
        float, "The seconds that it has spent paused, not counting the current pause."
    ]
    paused_since: Annotated[float | None, "When its current pause began."]
    peak_memory: Annotated[int, "The most GPU memory that it has used at once."]
    enough: Annotated[
        str | None, "A value of `--gpu` that would have been enough, if the job succeeded."
    ]


class JobArray(TypedDict):
    """The jobs of one array, taken together."""

    id: Annotated[str, "The array's id."]
    user: Annotated[str, "The user who submitted the array."]
    name: Annotated[str, "Its name, or else its command."]
    kind: Annotated[JobKind, "What was submitted."]
    share: Annotated[str, "The amount of a GPU that each job asked for."]
    counts: Annotated[dict[str, int], "How many of its jobs are in each state."]
    submitted: Annotated[float, "When it was submitted."]
    started: Annotated[float | None, "When its first job started."]
    ended: Annotated[float | None, "When its last job ended, once all have."]
    peak_memory: Annotated[int, "The most GPU memory that any of its jobs has used."]
    enough: Annotated[
        str | None, "A value of `--gpu` that was enough for every job that succeeded."
    ]
    reason: Annotated[str | None, "Why its next job is waiting, in words."]


class Jobs(TypedDict):
    """The caller's own jobs."""

    jobs: Annotated[list[Job], "The jobs, oldest first."]


class Stray(TypedDict):
    """A process that is on a GPU without the gate's permission."""

    pid: Annotated[int, "The process id."]
    gpu: Annotated[str, "The UUID of its GPU."]
    used: Annotated[int, "The bytes that it has on that GPU."]
    reason: Annotated[StrayReason, "Why the process is reported."]
    claim: Annotated[str | None, "The id of the claim that its memory is counted in."]
    user: Annotated[str | None, "The user who runs the process."]
    worked_at: Annotated[float | None, "When it last did GPU work, if it has no claim."]
    note: Annotated[str, "The reason, in words."]
    command: Annotated[str, "Its command line, if that can be read."]


class Status(TypedDict):
    """A node. Users see their own claims, jobs and strays, and administrators see all."""

    node: Annotated[str, "The node's name."]
    version: Annotated[str, "The version of the broker."]
    mode: Annotated[Mode, "Whether gpufrac manages the node, only observes it, or is turned off."]
    gpus: Annotated[list[Gpu], "The GPUs that the broker knows."]
    claims: Annotated[list[Claim], "The claims on those GPUs."]
    jobs: Annotated[list[Job], "The jobs, including those that ended recently."]
    strays: Annotated[list[Stray], "The processes that use a GPU without the gate's permission."]


class Watched(TypedDict):
    """The caller's own claim and recent jobs."""

    mode: Annotated[Mode, "Whether gpufrac manages the node, only observes it, or is turned off."]
    claim: Annotated[OwnClaim | None, "The caller's own claim, if there is one."]
    jobs: Annotated[list[Job], "Up to 50 jobs that have not ended, and the last 10 to end."]
    arrays: Annotated[
        list[JobArray], "Up to 50 arrays that have not ended, and the last 10 to end."
    ]
    version: Annotated[str, "Send this with the next request."]


class Booking(TypedDict):
    """A time for which a pool or an amount belongs to one group or one user."""

    id: Annotated[str, "The booking's id."]
    pool: Annotated[str, "The pool, or empty text if an amount is booked."]
    group: Annotated[str, "The group, or empty text if it is for a user."]
    user: Annotated[str | None, "The user, if the booking is for one user."]
    share: Annotated[str | None, "The amount that is booked, as it was typed."]
    gpus: Annotated[list[str], "The UUIDs of the GPUs on which that amount is kept."]
    start: Annotated[
        float, "When the booking begins. For a weekly one, this is the current or next time."
    ]
    end: Annotated[float, "When that time ends."]
    when: Annotated[str, "The start time, in words."]
    weekly: Annotated[bool, "True if the booking repeats every week."]
    until: Annotated[str | None, "The date of the last day of a weekly booking."]


class Bookings(TypedDict):
    """The bookings that are not over."""

    bookings: Annotated[list[Booking], "The bookings, earliest first."]


class Event(TypedDict):
    """Something that happened to a process, a claim or a job."""

    time: Annotated[float, "When it happened."]
    kind: Annotated[
        str,
        "For a process: `parked`, `resumed` or `lost`. "
        "For a claim's guarantee: `lapsed` or `guaranteed`. "
        "For a job: `started`, `done`, `failed`, `cancelled` or `requeued`. "
        "With `every`, there are also `attached` and `exited` (a server's first and last process "
        "on the GPU), `moved` (to another GPU), `waited` and `shared` (the GPU's time).",
    ]
    gpu: Annotated[str | None, "The UUID of the GPU."]
    user: Annotated[str, "The user who owns the claim or job."]
    claim: Annotated[str, "The id of the claim or job."]
    size: Annotated[int, "The memory that was moved or guaranteed, or that the job had."]
    seconds: Annotated[float, "The seconds that a move, a wait or the sharing took."]
    why: Annotated[str, "Why it happened, in words. This may be empty."]
    for_user: Annotated[
        str | None, "The user for whom it was done. Only administrators see other users' names."
    ]


class Events(TypedDict):
    """Recent events."""

    events: Annotated[list[Event], "The events, newest first."]


class _Whose(TypedDict, total=False):
    group: Annotated[str, "The group, in a report with a row for each group."]
    job: Annotated[str, "The job's id, in a report with a row for each job."]
    name: Annotated[str, "That job's name."]


class UsageRow(_Whose):
    """The GPU-hours of one user, group or job in one period."""

    period: Annotated[str, "The day, week or month, or `all`."]
    user: Annotated[str, "The user. It is empty in a row for a group."]
    guaranteed: Annotated[float, "The GPU-hours that were guaranteed."]
    used: Annotated[float, "The GPU-hours of memory that were in use."]
    lent: Annotated[float, "The GPU-hours of the guarantee that others used."]
    borrowed: Annotated[float, "The GPU-hours that were used beyond the guarantee."]
    idle: Annotated[float, "The GPU-hours of memory in idle processes."]
    computing: Annotated[float, "The GPU-hours of memory in processes that were computing."]
    never_used: Annotated[
        float, "The GPU-hours guaranteed to servers and jobs that never used them."
    ]


class Usage(TypedDict):
    """GPU-hours, by period and then by user."""

    usage: Annotated[list[UsageRow], "The rows of the report."]


class LeftProcess(TypedDict):
    """A process that still needs a broker, although gpufrac is disabled."""

    pid: Annotated[int, "The process id."]
    claim: Annotated[str, "The id of its claim."]
    user: Annotated[str, "The user who owns the process."]
    gpu: Annotated[str, "The UUID of its GPU."]
    size: Annotated[int, "Its memory, in bytes."]
    why: Annotated[str, "Why it still needs a broker, in words."]


class Disabled(TypedDict):
    """How things stand after gpufrac has been disabled or enabled."""

    settled: Annotated[
        bool, "True if no more processes are being resumed. Ask again until it is true."
    ]
    queued: Annotated[int, "How many jobs are queued."]
    left: Annotated[list[LeftProcess], "The processes that still need a broker."]


class Nothing(TypedDict):
    """An empty object."""


# The rest is private: it is only for the spawner, the server extension and the cluster adapters.


class Story(TypedDict):
    """What has held up a user or a job in the last hour."""

    lines: Annotated[list[str], "A few lines of explanation."]


class JobProgress(TypedDict):
    """How far some jobs have come."""

    ended: Annotated[list[Job], "The jobs that have ended."]
    started: Annotated[dict[str, JobState], "By id, the state of each running or paused job."]
    forgotten: Annotated[list[str], "The ids of the jobs that the broker no longer knows."]


class Room(TypedDict):
    """How large a share a server may ask for. The sizes are for one GPU."""

    usable: Annotated[int, "The usable memory of the GPU."]
    available: Annotated[int, "The largest guarantee for which there is room now."]
    max_guarantee: Annotated[int, "The largest guarantee that the caller may ask for."]
    max_limit: Annotated[int, "The largest limit that the caller may ask for."]


class Offer(TypedDict):
    """Whether one share could be admitted now."""

    refusal: Annotated[str | None, "Why the share would be refused, if it would."]
    turns: Annotated[bool, "True if it would take turns with other notebooks."]
    instance: Annotated[Slot | None, "The MIG instance that it would get."]
    can_borrow: Annotated[bool, "True if it is refused, but could start as a borrower."]


class Offers(TypedDict):
    """What the spawn form shows."""

    gpus: Annotated[list[Gpu], "The node's GPUs."]
    offers: Annotated[list[Offer], "One for each share that was asked about."]
    without_gpu: Annotated[dict[str, str], "The variables for a server with no GPU."]
    booked: Annotated[str | None, "The largest share that the user's bookings could hold now."]


class Variables(TypedDict):
    """What is to be set in the environment of a login or a server."""

    environment: Annotated[dict[str, str], "The environment variables."]


class Worked(TypedDict):
    """The answer to a server's report on its kernels."""

    worked_at: Annotated[float | None, "When its claim last used the GPU, or waited for it."]


class ExternalClaim(Claim):
    """A claim that Slurm or Kubernetes has asked for."""

    minors: Annotated[list[int | None], "The numbers of its GPUs' device files."]
    environment: Annotated[
        dict[str, str], "The environment variables that a process needs to use the claim."
    ]


class ExternalGpu(TypedDict):
    """What Slurm or Kubernetes is told about a GPU."""

    uuid: Annotated[str, "Its UUID."]
    index: Annotated[int, "Its number, as in nvidia-smi."]
    minor: Annotated[int | None, "The number of its device file."]
    name: Annotated[str, "Its model."]
    usable: Annotated[int, "The memory that shares are fractions of."]
    drained: Annotated[bool, "True if the GPU takes no new servers or jobs."]
    lendable: Annotated[int, "The largest loan that could begin now."]
    lent: Annotated[int, "The bytes that jobs of Slurm or Kubernetes have borrowed."]


class ExternalClaims(TypedDict):
    """All that Slurm or Kubernetes has on a node."""

    gpus: Annotated[list[ExternalGpu], "The GPUs that are not in MIG mode."]
    claims: Annotated[dict[str, Claim], "The claims of Slurm or Kubernetes, by key."]


class KernelProcess(Process):
    """A process, with what its Jupyter server knows about it."""

    kernel_id: Annotated[str | None, "The id of its kernel."]
    interrupted: Annotated[bool, "True if its cell has been interrupted, and has not ended yet."]


class _Sometimes(TypedDict, total=False):
    problem: Annotated[str, "Why a server on a hub does not answer."]
    arrays: Annotated[list[JobArray], "Its owner's recent arrays."]
    root: Annotated[str, "The folder whose files the server shows."]
    may_take_share: Annotated[bool, "True if the server started with no GPU, and may take a share."]


class WidgetState(_Sometimes):
    """What the server extension sends to the widget."""

    link: Annotated[
        Literal["up", "no broker", "no server"], "Whether the server and the broker answer."
    ]
    mode: Annotated[Mode, "Whether gpufrac manages the node, only observes it, or is turned off."]
    now: Annotated[float, "The time, by the server's clock."]
    claim: Annotated[OwnClaim | None, "The server's claim. Its processes are `KernelProcess`es."]
    jobs: Annotated[list[Job], "Its owner's recent jobs, with empty commands."]
    history: Annotated[list[tuple[float, int, int]], "Times, with the bytes used and parked."]
