"""Several GPUs, models, time limits and moves, with real gates."""

import pytest

from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

MiB = 2**20
# An agent that never touches CUDA starts a worker for each GPU, which sees all and picks its own.
TORCHRUN = """
import os, subprocess, sys
from tour_gpu import *
if "LOCAL_RANK" not in os.environ:
    ranks = [{**os.environ, "LOCAL_RANK": str(rank)} for rank in range(2)]
    workers = [subprocess.Popen([sys.executable, __file__, *sys.argv[1:]], env=env, start_new_session=True) for env in ranks]
    sys.exit(max(worker.wait() for worker in workers))
import time
check(cuda.cuInit(0))
rank, seen = int(os.environ["LOCAL_RANK"]), check(cuda.cuDeviceGetCount())
check(cuda.cuDevicePrimaryCtxRetain(0))  # as a careless torch.cuda call does
check(cuda.cuCtxSetCurrent(check(cuda.cuDevicePrimaryCtxRetain(rank))))
block, data, back = check(cuda.cuMemAlloc(400 * 2**20)), os.urandom(4096), bytearray(4096)
check(cuda.cuMemcpyHtoD(block, data, len(data)))
shared = int(cuda.cuIpcGetMemHandle(block)[0]) if sys.argv[1:] else None
os.write(1, f"rank {rank} of {seen} shares {shared}\\n".encode())
while not os.path.exists("finish"):
    check(cuda.cuMemcpyDtoH(back, block, len(back)))
    time.sleep(0.02)
    assert back == data
"""


def torchrun(machine, broker, *words, options=()):
    (machine.folder / "train_on_two.py").write_text(TORCHRUN)
    return broker.submit(2, "python", "train_on_two.py", *words, options=options)


def ranks(job, count=2):
    until(lambda: job.output.count("rank ") >= count or job.state == "failed")
    return sorted(line for line in job.output.splitlines() if line.startswith("rank"))


@pytest.mark.gpus("3x512MiB")
@pytest.mark.thorough
def test_a_job_on_two_gpus_starts_pauses_and_resumes_on_both_together(machine):
    broker = machine.broker()
    busy = [
        broker.submit(1, "sh", "-c", f"until [ -e go{n} ]; do sleep 0.05; done") for n in (0, 1)
    ]
    job = torchrun(machine, broker)
    assert (job.state, len(broker.claims("job"))) == ("queued", 2)
    assert "Your other jobs have" in machine.gpufrac("jobs").stdout
    (machine.folder / "go1").touch()
    assert ranks(job) == [f"rank {rank} of 2 shares None" for rank in (0, 1)]
    assert [len(machine.on_card(index)) for index in range(3)] in ([0, 2, 1], [0, 1, 2])
    assert [busy[0].state, broker.client.status()["strays"]] == ["running", []]

    broker.client.drain("0")
    (owner := broker.claim(0.25, idle_after=600).program()).fill("100 * MiB")
    job.becomes("paused")
    assert [*machine.on_card(1), *machine.on_card(2)] == [owner.pid]
    broker.restart()
    owner.kill()
    (machine.folder / "finish").touch()
    assert job.wait() == 0, job.output


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
def test_workers_that_share_memory_need_a_guarantee_or_are_restarted_together(machine):
    broker = machine.broker()
    borrows = torchrun(machine, broker, "share")
    assert ranks(borrows) == [f"rank {rank} of 2 shares 800" for rank in (0, 1)]
    broker.client.cancel(borrows.id)
    job = torchrun(machine, broker, "share", options=["--restartable"])
    assert ranks(job) == [f"rank {rank} of 2 shares 0" for rank in (0, 1)]
    (owner := broker.claim(0.25, idle_after=600).program()).fill("100 * MiB")
    job.becomes("queued")
    owner.kill()
    assert len(ranks(job, 4)) == 4


@pytest.mark.gpus("1x512MiB,2x1GiB")
@pytest.mark.thorough
def test_a_server_with_two_gpus_sees_both_whole_and_lends_both_while_it_is_idle(machine):
    broker = machine.broker()
    claim, gpus = broker.claim(2), broker.client.status()["gpus"]
    assert (claim["gpus"], claim["guarantee"]) == (
        [g["uuid"] for g in gpus[1:]],
        2 * gpus[1]["memory_usable"],
    )
    first, second = claim.program(), claim.program(CUDA_VISIBLE_DEVICES="1")
    checksums = [program.fill("64 * MiB") for program in (first, second)]
    assert [program("check(cuda.cuDeviceGetCount())") for program in (first, second)] == [2, 1]
    assert [list(machine.on_card(index)) for index in (1, 2)] == [[first.pid], [second.pid]]
    assert 1000 * MiB < first("gpu.memory()[1]") <= 1024 * MiB

    job = broker.train(0.3, options=["--model", "1 gib"])
    job.working()
    assert (claim["state"], broker.claims("job")[0]["gpu"] in claim["gpus"]) == ("parked", True)
    assert [program("data.checksum()") for program in (first, second)] == checksums
    assert job.finishes_right()
    assert (
        "cannot change how many GPUs" in machine.gpufrac("resize", claim.id, "--gpu", "0.5").stderr
    )


def test_a_job_is_stopped_at_its_time_limit_and_says_so(machine):
    broker = machine.broker(max_time=3600)
    leaves_well = "trap 'exit 0' TERM; while :; do sleep 0.05; done"
    job = broker.submit(0.1, "sh", "-c", leaves_well, options=["--time", "0.5s", "--restartable"])
    assert (job.wait(), broker.client.job(job.id)["restarts"]) == (143, 0)
    assert "stopped at its time limit" in job.output
    assert "timed out" in machine.gpufrac("jobs").stdout
    ran = machine.run(GPUFRAC, "run", "--gpu", "0.1", "--time", "0.5s", "--", "sleep", "600")
    assert (ran.returncode, ran.stderr) == (143, "gpufrac: stopped at its time limit\n")
    assert broker.client.job(broker.submit(0.1, "true").id)["time_limit"] == 3600


@pytest.mark.gpus("2x512MiB")
def test_draining_moves_a_restartable_job_and_leaves_the_others(machine):
    broker = machine.broker()
    says = ("sh", "-c", "echo $GPUFRAC_GPUS; exec sleep 600")
    moves, stays = broker.submit(0.3, *says, options=["--restartable"]), broker.submit(0.3, *says)
    (first,) = {until(lambda job=job: job.output).strip() for job in (moves, stays)}
    assert machine.gpufrac("drain", first).returncode == 0
    until(lambda: moves.output.count("GPU-") == 2)
    assert (moves.output.split()[-1] != first, stays.output.strip(), stays.state) == (
        True,
        first,
        "running",
    )


@pytest.mark.thorough
def test_a_whole_gpu_job_is_next_once_it_has_aged_and_everyone_is_told_why_they_wait(machine):
    broker = machine.broker(ageing=2)
    waits = ("sh", "-c", "until [ -e go ]; do sleep 0.05; done")
    broker.submit(0.3, *waits)
    whole = broker.submit(1, "true")
    until(lambda: "It is next. GPU 0 is kept for it" in broker.client.job(whole.id)["reason"])
    small = broker.submit(0.3, "true")
    becomes(
        lambda: "kept for a job that has waited longer" in broker.client.job(small.id)["reason"],
        True,
    )
    (machine.folder / "go").touch()
    assert small.wait() == 0
    started = [e["claim"] for e in broker.client.events() if e["kind"] == "started"]
    assert started[:2] == [small.id, whole.id]


GROWS_PAST_ITS_SHARE = """
import os, time
from tour_gpu import *
Gpu()
check(cuda.cuMemAlloc(200 * 2**20))
print("working as", os.getpid(), flush=True)
time.sleep(600)
"""


@pytest.mark.thorough
def test_a_job_starts_in_room_that_another_job_was_granted_and_does_not_use(machine):
    broker = machine.broker()
    grown = broker.submit(0.1, "python", "-c", GROWS_PAST_ITS_SHARE, options=["--limit", "1"])
    grown.working()
    assert broker.submit(0.5, "true").wait() == 0
    assert (grown.state, "Parked" in broker.log) == ("running", False)
