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

    message: Annotated[str, "The cause and the remedy, for people."]


class Slot(TypedDict):
    """A MIG profile, at one position on its GPU."""

    profile: Annotated[str, "Its name, such as 1g.5gb."]
    start: Annotated[int, "Its first memory slice."]
    width: Annotated[int, "How many memory slices it takes."]
    memory: Annotated[int, "Its memory."]


class Instance(Slot):
    """A MIG instance that is on a GPU."""

    uuid: Annotated[str | None, "Its UUID, once it can be used."]
    by_admin: Annotated[bool, "An administrator made it, so gpufrac never destroys it."]
    state: Annotated[InstanceState, "Who has it."]


class ClaimInstance(Slot):
    """The MIG instance of a claim."""

    uuid: Annotated[str | None, "Its UUID, once it has been made."]
    lent: Annotated[bool, "A job has borrowed it."]


class Mig(TypedDict):
    """What there is on a GPU in MIG mode."""

    width: Annotated[int, "How many memory slices the GPU has."]
    profiles: Annotated[list[str], "All of its profiles."]
    available: Annotated[list[str], "The profiles that a new guarantee could have now."]
    instances: Annotated[list[Instance], "Its instances."]


class MemorySplit(TypedDict):
    """Whose a GPU's memory is. The parts add up to its usable memory."""

    used: Annotated[int, "Guaranteed, and used by its owners."]
    lent: Annotated[int, "Guaranteed, and used by borrowers."]
    idle: Annotated[int, "Guaranteed, and used by nobody."]
    borrowed: Annotated[int, "Not guaranteed, and used by borrowers."]
    outside: Annotated[int, "Used by programs that have no claim."]
    free: Annotated[int, "The rest."]


class Device(TypedDict):
    """What a GPU is."""

    index: Annotated[int, "Its number, as in nvidia-smi."]
    uuid: Annotated[str, "Its UUID."]
    name: Annotated[str, "Its model."]
    memory_total: Annotated[int, "All of its memory."]
    memory_usable: Annotated[int, "The memory that shares are fractions of."]
    pool: Annotated[str, "The pool that it is in."]
    overcommit: Annotated[float, "How many times over it may be guaranteed."]


class Gpu(Device):
    """A GPU, and how it is used now."""

    drained: Annotated[bool, "It takes no new servers or jobs."]
    booked_for: Annotated[str | None, "The group whose booking is on, or comes next."]
    problem: Annotated[str | None, "Why nothing can be parked on it."]
    memory_set_aside: Annotated[int, "The memory kept for a desktop or other programs."]
    memory_used: Annotated[int, "The memory in use, according to the driver."]
    memory_split: Annotated[MemorySplit, "Whose its memory is."]
    memory_promised: Annotated[int, "The memory that is guaranteed, or cannot be parked."]
    memory_unpromised: Annotated[int, "The memory that can still be guaranteed."]
    compute_unpromised: Annotated[float, "The fraction of its time that can still be guaranteed."]
    mig: Annotated[Mig | None, "Its instances, if it is in MIG mode."]
    busy: Annotated[float | None, "The fraction of the last 10 s for which it computed, if known."]
    busy_claims: Annotated[int, "How many servers and jobs computed on it in that time."]


Wait = TypedDict(
    "Wait",
    {
        "for": Annotated[WaitCause, "What it waits for."],
        "since": Annotated[float, "When the wait began."],
        "expected": Annotated[float | None, "The seconds that a resume should take."],
        "place": Annotated[int | None, "Its position in the line, counting from 1."],
    },
)
Wait.__doc__ = "Why a process is waiting."


class Process(TypedDict):
    """A process that uses CUDA under a claim."""

    pid: Annotated[int, "Its process id."]
    kernel: Annotated[int | None, "The process id of its kernel, as the server sees it."]
    state: Annotated[ProcessState, "What it is doing."]
    used: Annotated[int, "Its memory on the GPU."]
    parked: Annotated[int, "Its memory in host RAM."]
    wait: Annotated[Wait | None, "Why it is waiting, if it is."]
    note: Annotated[str, "What its owner should know about it."]
    gate: Annotated[str | None, "The version of its gate, if that is connected to the broker."]


class Claim(TypedDict):
    """A share that has been admitted, for a notebook server or a job."""

    id: Annotated[str, "Its name. A job's claim has the job's id."]
    user: Annotated[str, "Its owner."]
    kind: Annotated[ClaimKind, "What it is for."]
    gpu: Annotated[str, "The UUID of its first GPU."]
    gpus: Annotated[list[str], "The UUIDs of all its GPUs."]
    instance: Annotated[ClaimInstance | None, "Its MIG instance, if it has one."]
    guarantee: Annotated[int, "The memory that it can always have."]
    deferred: Annotated[int, "Its guarantee, while another group's booking comes first."]
    awaited: Annotated[int, "The guarantee that it is to have, while it borrows for lack of one."]
    place: Annotated[int | None, "Its position in the line for a guarantee, counting from 1."]
    login: Annotated[bool, "It is for its owner's logins."]
    limit: Annotated[int, "The most memory that it may use."]
    compute: Annotated[float | None, "Its fraction of the GPU's time."]
    compute_limit: Annotated[float, "The largest fraction of the GPU's time that it may use."]
    priority: Annotated[int, "Its priority."]
    used: Annotated[int, "Its memory on the GPU."]
    parked: Annotated[int, "Its memory in host RAM."]
    state: Annotated[ProcessState, "The state of its most active process."]
    kept_until: Annotated[float | None, "Until when its memory will not be lent."]
    processes: Annotated[list[Process], "Its processes."]
    busy: Annotated[float | None, "Its fraction of the GPU's time in the last 10 s, if known."]
    sharing_with: Annotated[int, "How many others computed on its GPU in that time."]
    idle_since: Annotated[float | None, "When it last used the GPU, if it is idle or parked."]
    lent: Annotated[int, "How much of its guarantee others are using."]
    server: Annotated[str | None, "The name of its server, if that is a named server."]
    notice: Annotated[str | None, "What its owner should know, if its GPU is drained or failed."]


class OwnClaim(Claim):
    """A claim, with what its owner needs to know in order to change it."""

    card: Annotated[Device | None, "Its first GPU, unless that has gone."]
    max_guarantee: Annotated[int, "The largest guarantee that its owner may resize it to."]
    max_limit: Annotated[int, "The largest limit that its owner may resize it to."]
    max_keep: Annotated[float, "The most seconds for which it can be kept."]


class FreshClaim(OwnClaim):
    """A claim that has just been read."""

    free: Annotated[int, "The memory that it could allocate now."]


class MovedClaim(OwnClaim):
    """A claim that was asked to park or to resume."""

    settled: Annotated[bool, "The move has ended. Ask again until it has."]
    size: Annotated[int, "The memory that is moved."]


class NewClaim(OwnClaim):
    """A claim that has just been made."""

    environment: Annotated[dict[str, str], "The variables that put a process under it."]


class _Runnable(TypedDict, total=False):
    environment: Annotated[dict[str, str], "Its claim's variables. Only `gpufrac run` gets them."]


class Job(_Runnable):
    """A batch job. The id of one that Slurm or Kubernetes runs begins with `job-`."""

    id: Annotated[str, "Its id."]
    user: Annotated[str, "Who submitted it."]
    state: Annotated[JobState, "How far it has come."]
    exit_code: Annotated[int | None, "Its exit code, if it has ended with one."]
    share: Annotated[str, "The amount of a GPU that it asked for, as that was typed."]
    mig_profile: Annotated[str | None, "The MIG profile that it gets."]
    command: Annotated[list[str], "What it runs."]
    name: Annotated[str, "Its name, or else its command."]
    submitted: Annotated[float, "When it was submitted."]
    restarts: Annotated[int, "How often it has been stopped and queued again."]
    interrupted: Annotated[bool, "It failed because the machine was shut down."]
    model: Annotated[str | None, "The GPU model that it asked for."]
    time_limit: Annotated[float | None, "The seconds for which it may run."]
    idle_after: Annotated[float | None, "The seconds without GPU work after which it lends."]
    timed_out: Annotated[bool, "It was stopped at its time limit."]
    stopping: Annotated[bool, "It has been told to end."]
    reason: Annotated[str | None, "Why it is waiting, or why it was never started, for people."]
    kind: Annotated[JobKind, "What was submitted. A `call` comes from an `Executor`."]
    array: Annotated[str | None, "The id of its array. No job has that id."]
    index: Annotated[int | None, "Its index in the array."]
    after: Annotated[list[str], "The jobs and arrays that must succeed before it starts."]
    parameters: Annotated[dict[str, str], "A notebook's parameters, as they are written in Python."]
    output: Annotated[str | None, "The path of the notebook that it writes."]
    rerun_as: Annotated[str | None, "The job that repeats it."]
    started: Annotated[float | None, "When it first started."]
    ended: Annotated[float | None, "When it ended."]
    gpus: Annotated[list[int], "The numbers of the GPUs on which it runs, or last ran."]
    time_paused: Annotated[
        float, "The seconds for which it was paused, apart from a present pause."
    ]
    paused_since: Annotated[float | None, "When its present pause began."]
    peak_memory: Annotated[int, "The most GPU memory that it has used at once."]
    enough: Annotated[str | None, "A `--gpu` that would have been enough, once it has succeeded."]


class JobArray(TypedDict):
    """The jobs of one array, taken together."""

    id: Annotated[str, "Its id."]
    user: Annotated[str, "Who submitted it."]
    name: Annotated[str, "Its name, or else its command."]
    kind: Annotated[JobKind, "What was submitted."]
    share: Annotated[str, "The amount of a GPU that each job asked for."]
    counts: Annotated[dict[str, int], "How many of its jobs are in each state."]
    submitted: Annotated[float, "When it was submitted."]
    started: Annotated[float | None, "When its first job started."]
    ended: Annotated[float | None, "When its last job ended, once all have."]
    peak_memory: Annotated[int, "The most GPU memory that any of its jobs has used."]
    enough: Annotated[str | None, "A `--gpu` that was enough for each job that has succeeded."]
    reason: Annotated[str | None, "Why its next job is waiting, for people."]


class Jobs(TypedDict):
    """The caller's own jobs."""

    jobs: Annotated[list[Job], "The oldest comes first."]


class Stray(TypedDict):
    """A process that is on a GPU without the gate's permission."""

    pid: Annotated[int, "Its process id."]
    gpu: Annotated[str, "The UUID of its GPU."]
    used: Annotated[int, "Its memory on that GPU."]
    reason: Annotated[StrayReason, "What is wrong with it."]
    claim: Annotated[str | None, "The claim that it is charged to."]
    user: Annotated[str | None, "Its owner."]
    worked_at: Annotated[float | None, "When it last worked, if it has no claim."]
    note: Annotated[str, "The reason, for people."]
    command: Annotated[str, "Its command line, if that can be read."]


class Status(TypedDict):
    """A node. Users see their own claims, jobs and strays, and administrators see all."""

    node: Annotated[str, "Its name."]
    version: Annotated[str, "The version of its broker."]
    mode: Annotated[Mode, "What gpufrac does on it."]
    gpus: Annotated[list[Gpu], "Its GPUs."]
    claims: Annotated[list[Claim], "The claims on them."]
    jobs: Annotated[list[Job], "The jobs, including those that ended recently."]
    strays: Annotated[list[Stray], "The strays."]


class Watched(TypedDict):
    """The caller's own claim and recent jobs."""

    mode: Annotated[Mode, "What gpufrac does on the node."]
    claim: Annotated[OwnClaim | None, "The claim that the caller is under."]
    jobs: Annotated[list[Job], "Up to 50 jobs that have not ended, and the last 10 to end."]
    arrays: Annotated[
        list[JobArray], "Up to 50 arrays that have not ended, and the last 10 to end."
    ]
    version: Annotated[str, "Send this with the next request."]


class Booking(TypedDict):
    """A time for which a pool or an amount belongs to one group or one user."""

    id: Annotated[str, "Its id."]
    pool: Annotated[str, "The pool, or empty text if an amount is booked."]
    group: Annotated[str, "The group, or empty text if it is for a user."]
    user: Annotated[str | None, "The user."]
    share: Annotated[str | None, "The amount that is booked, as it was typed."]
    gpus: Annotated[list[str], "The UUIDs of the GPUs on which that amount is kept."]
    start: Annotated[float, "When its present or next time begins."]
    end: Annotated[float, "When that time ends."]
    when: Annotated[str, "Its start, for people."]
    weekly: Annotated[bool, "It repeats every week."]
    until: Annotated[str | None, "The date of its last day."]


class Bookings(TypedDict):
    """The bookings that are not over."""

    bookings: Annotated[list[Booking], "The earliest comes first."]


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
    user: Annotated[str, "The owner."]
    claim: Annotated[str, "The id of the claim or job."]
    size: Annotated[int, "The memory that was moved or guaranteed, or that the job had."]
    seconds: Annotated[float, "How long a move, a wait or the sharing took."]
    why: Annotated[str, "Why it happened, for people. This may be empty."]
    for_user: Annotated[str | None, "For whom it was done. Only administrators see other names."]


class Events(TypedDict):
    """Recent events."""

    events: Annotated[list[Event], "The newest comes first."]


class _Whose(TypedDict, total=False):
    group: Annotated[str, "The group, in a report with a row for each group."]
    job: Annotated[str, "The job's id, in a report with a row for each job."]
    name: Annotated[str, "That job's name."]


class UsageRow(_Whose):
    """The GPU-hours of one user, group or job in one period."""

    period: Annotated[str, "The day, week or month, or `all`."]
    user: Annotated[str, "The user. It is empty in a row for a group."]
    guaranteed: Annotated[float, "What was guaranteed to them."]
    used: Annotated[float, "What they had on the GPUs."]
    lent: Annotated[float, "What others used of their guarantee."]
    borrowed: Annotated[float, "What they used beyond their guarantee."]
    idle: Annotated[float, "What they had on the GPUs in idle processes."]
    computing: Annotated[float, "What they had on the GPUs in processes that were computing."]
    never_used: Annotated[float, "What was guaranteed to servers and jobs that used none of it."]


class Usage(TypedDict):
    """GPU-hours, by period and then by user."""

    usage: Annotated[list[UsageRow], "The rows."]


class LeftProcess(TypedDict):
    """A process that still needs a broker, although gpufrac is disabled."""

    pid: Annotated[int, "Its process id."]
    claim: Annotated[str, "Its claim."]
    user: Annotated[str, "Its owner."]
    gpu: Annotated[str, "The UUID of its GPU."]
    size: Annotated[int, "Its memory."]
    why: Annotated[str, "Why it needs a broker, for people."]


class Disabled(TypedDict):
    """How things stand after gpufrac has been disabled or enabled."""

    settled: Annotated[bool, "Nothing moves any more. Ask again until this is true."]
    queued: Annotated[int, "How many jobs are queued."]
    left: Annotated[list[LeftProcess], "The processes that still need a broker."]


class Nothing(TypedDict):
    """An empty object."""


# The rest is private: it is only for the spawner, the server extension and the cluster adapters.


class Story(TypedDict):
    """What has held up a user or a job in the last hour."""

    lines: Annotated[list[str], "A few lines, for people."]


class JobProgress(TypedDict):
    """How far some jobs have come."""

    ended: Annotated[list[Job], "Those that have ended."]
    started: Annotated[list[str], "The ids of those that are running or paused."]
    forgotten: Annotated[list[str], "The ids of those that the broker no longer knows."]


class Offer(TypedDict):
    """Whether one share could be admitted now."""

    refusal: Annotated[str | None, "Why it could not."]
    turns: Annotated[bool, "It would take turns with other notebooks."]
    instance: Annotated[Slot | None, "The MIG instance that it would get."]
    can_borrow: Annotated[bool, "Although it is refused, it could start as a borrower."]


class Offers(TypedDict):
    """What the spawn form shows."""

    gpus: Annotated[list[Gpu], "The node's GPUs."]
    offers: Annotated[list[Offer], "One for each share that was asked about."]
    without_gpu: Annotated[dict[str, str], "The variables for a server with no GPU."]
    booked: Annotated[str | None, "The largest share that the user's bookings could hold now."]


class Variables(TypedDict):
    """What is to be set in the environment of a login or a server."""

    environment: Annotated[dict[str, str], "The variables."]


class Worked(TypedDict):
    """The answer to a server's report on its kernels."""

    worked_at: Annotated[float | None, "When its claim last used the GPU, or waited for it."]


class ExternalClaim(Claim):
    """A claim that Slurm or Kubernetes has asked for."""

    minors: Annotated[list[int | None], "The numbers of its GPUs' device files."]
    environment: Annotated[dict[str, str], "The variables that put a process under it."]


class ExternalGpu(TypedDict):
    """What Slurm or Kubernetes is told about a GPU."""

    uuid: Annotated[str, "Its UUID."]
    index: Annotated[int, "Its number, as in nvidia-smi."]
    minor: Annotated[int | None, "The number of its device file."]
    name: Annotated[str, "Its model."]
    usable: Annotated[int, "The memory that shares are fractions of."]
    drained: Annotated[bool, "It takes nothing new."]
    lendable: Annotated[int, "The largest loan that could begin now."]
    lent: Annotated[int, "What their jobs have borrowed."]


class ExternalClaims(TypedDict):
    """All that Slurm or Kubernetes has on a node."""

    gpus: Annotated[list[ExternalGpu], "The GPUs that are not in MIG mode."]
    claims: Annotated[dict[str, Claim], "Their claims, by key."]


class KernelProcess(Process):
    """A process, with what its Jupyter server knows about it."""

    kernel_id: Annotated[str | None, "The id of its kernel."]
    interrupted: Annotated[bool, "Its cell has been interrupted, and has not ended yet."]


class _Sometimes(TypedDict, total=False):
    problem: Annotated[str, "Why a server on a hub does not answer."]
    arrays: Annotated[list[JobArray], "Its owner's recent arrays."]
    root: Annotated[str, "The folder whose files the server shows."]
    may_take_share: Annotated[bool, "The server started with no GPU, and may take a share."]


class WidgetState(_Sometimes):
    """What the server extension sends to the widget."""

    link: Annotated[Literal["up", "no broker", "no server"], "How far the connection reaches."]
    mode: Annotated[Mode, "What gpufrac does on the node."]
    now: Annotated[float, "The time, by the server's clock."]
    claim: Annotated[OwnClaim | None, "The server's claim. Its processes are `KernelProcess`es."]
    jobs: Annotated[list[Job], "Its owner's recent jobs, with empty commands."]
    history: Annotated[list[tuple[float, int, int]], "Times, with the bytes used and parked."]
