"""A loan is taken back, whatever a careless borrower does."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.careless import FORK, HOLD, WANT, burster_of, is_gone, listed, owner_of
from tests.support.machine import GPUFRAC, PUPPET, Program
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.gpus("1x2GiB")
MiB = 2**20
CAPTURE = """
    stream = check(cuda.cuStreamCreate(1))
    check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))
"""
INVALIDATED = 901


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


@pytest.mark.parametrize("seconds", [0.003, pytest.param(0.02, marks=pytest.mark.thorough)])
def test_a_job_that_never_synchronises_is_parked_at_the_first_try(broker, seconds):
    source = f"{HOLD}\nfor _ in range(1024): gpu.spin({seconds})\nready()\nwhile True: gpu.spin({seconds})"
    job = broker.submit(0.8, "python", "-c", source)
    job.working()
    claim = broker.claim(0.5)
    owner = claim.program()
    owner.begin(WANT)
    until(lambda: "queued on the GPU is still running" in claim.notes())
    assert (owner.result(), job.state) == (0, "paused")
    assert "could not be parked" not in broker.log


@pytest.mark.parametrize("end", ["cuStreamDestroy(stream)", "cuCtxDestroy(second)"])
def test_a_capture_ends_with_its_stream_or_its_context(broker, end):
    _, burster = burster_of(broker)
    burster("second = check(cuda.cuCtxCreate(None, 0, 0))")
    burster(CAPTURE)
    burster(f"check(cuda.{end})")
    owner_of(broker)
    assert ("could not be parked" in broker.log, burster.stderr) == (False, "")


@pytest.mark.thorough
def test_a_capture_that_never_ends_is_interrupted_and_its_data_is_kept(broker):
    claim, burster = burster_of(broker)
    checksum = burster("kept = Array(gpu, MiB); kept.step(7); kept.checksum()")
    burster(CAPTURE)
    owner_of(broker).kill()
    assert "in the middle of a CUDA graph capture" in burster.stderr
    assert burster("code_of(cuda.cuStreamEndCapture(stream))") == INVALIDATED
    assert (burster("kept.checksum()"), claim["parked"]) == (checksum, 0)


@pytest.mark.parametrize("broker_is_away", [False, True])
@pytest.mark.thorough
def test_a_forked_worker_of_a_dead_script_is_charged_listed_and_ended_for_an_owner(
    broker, broker_is_away
):
    claim, burster = burster_of(broker)
    workers = [burster(FORK) for _ in range(2)]
    if broker_is_away:
        broker.kill()
    burster.kill()
    if broker_is_away:
        broker.start()
    charged, shown = listed(broker, workers[0])
    assert (charged["id"], 1450 * MiB <= shown["used"] < 1500 * MiB) == (claim.id, True)
    assert f"forked from process {burster.pid}" in shown["note"]
    broker.let_it_plan()
    assert not any(map(is_gone, workers))
    owner_of(broker)
    assert all(map(is_gone, workers))
    becomes(lambda: claim["processes"], [])


@pytest.mark.thorough
def test_a_forked_worker_is_found_though_the_broker_dies_just_after_the_script(broker):
    claim, burster = burster_of(broker)
    worker = burster(FORK)
    burster.kill()
    until(lambda: burster.pid not in [process["pid"] for process in claim["processes"]])
    broker.claim(0.1)  # This waits for the ledger to be written.
    broker.kill()
    broker.start()
    assert listed(broker, worker)[0]["id"] == claim.id


def test_shares_do_not_shrink_for_a_forked_worker_that_a_new_broker_has_yet_to_find(broker):
    usable, script = broker.usable, broker.claim(0.25).program()
    script("import signal; gpu = Gpu(); data = check(cuda.cuMemAlloc(300 * MiB))")
    worker = script(FORK)
    broker.kill()
    script.kill()
    broker.start()
    listed(broker, worker)
    assert (broker.usable, "is set aside" in broker.log) == (usable, False)


def test_a_forked_worker_is_found_just_after_more_memory_than_its_own_was_freed(machine, broker):
    def outside():
        return broker.client.status()["gpus"][0]["memory_split"]["outside"]

    outsider = machine.program()
    outsider("import signal; Gpu(); check(cuda.cuMemAlloc(700 * MiB))")
    outsiders_child = outsider(FORK)
    outsider.kill()  # Or it would be charged to a claim, since the test owns those too.
    claim, other = broker.claim(0.4), broker.claim(0.2)
    script, brief = claim.program(), other.program()
    script("import signal; Gpu(); check(cuda.cuMemAlloc(500 * MiB))")
    worker = script(FORK)
    brief.fill(MiB)
    until(lambda: outside() > 600 * MiB)
    brief.kill()
    becomes(lambda: other["processes"], [])
    os.kill(outsiders_child, signal.SIGKILL)
    broker.let_it_plan()
    becomes(outside, 0)
    script.kill()
    assert listed(broker, worker)[1]["used"] >= 500 * MiB


def test_a_forked_worker_within_its_guarantee_is_left_alone(machine, broker):
    claim = broker.claim(0.4)
    script = claim.program()
    script("import signal; Gpu(); check(cuda.cuMemAlloc(600 * MiB))")
    first, second = script(FORK), script(FORK)
    script.kill()
    listed(broker, first)
    owner_of(broker)
    os.kill(first, signal.SIGKILL)
    assert listed(broker, second)[0]["id"] == claim.id
    os.kill(second, signal.SIGKILL)
    becomes(lambda: claim["used"], 0)


def test_a_forked_worker_that_outlives_its_job_is_listed_under_its_user(machine, broker):
    source = f"{HOLD}{FORK}\nprint(child, flush=True); time.sleep(600)"
    command = (GPUFRAC, "run", "--gpu", "0.8", sys.executable, "-c", source)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    worker = int(run.stdout.readline())
    script = psutil.Process(worker).parent()
    run.kill()
    script.kill()
    assert listed(broker, worker)[0]["guarantee"] == 0
    owner_of(broker)


MANAGED_WORKER = """
import os, time
from tour_gpu import Gpu, check, cuda
Gpu(); check(cuda.cuMemAllocManaged(1450 * 2**20, 1)); print(os.getpid(), flush=True); time.sleep(600)
"""


@pytest.mark.parametrize("who_dies", ["the launcher", "gpufrac run too"])
@pytest.mark.thorough
def test_a_restartable_jobs_worker_does_not_keep_its_loan(machine, broker, who_dies):
    launcher = ("sh", "-c", '"$0" -c "$1" & wait', sys.executable, MANAGED_WORKER)
    command = (GPUFRAC, "run", "--gpu", "0.8", "--restartable", "--", *launcher)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    worker = psutil.Process(int(run.stdout.readline()))
    parent = worker.parent()
    if who_dies == "gpufrac run too":
        run.kill()
        becomes(lambda: broker.client.job("1")["state"], "failed")
    parent.kill()
    owner_of(broker)
    until(lambda: is_gone(worker.pid))


@pytest.mark.thorough
def test_a_borrower_whose_stderr_is_a_full_pipe_still_makes_way(machine, broker):
    claim, (unread, full) = broker.claim(0.1, 0.8), os.pipe()
    os.set_blocking(full, False)
    with suppress(BlockingIOError):
        while os.write(full, b"x"):
            pass
    os.set_blocking(full, True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": full}
    burster = Program(*machine.start(sys.executable, PUPPET, added=claim.environment, **pipes))
    burster("gpu = Gpu(); data = check(cuda.cuMemAlloc(1450 * MiB))")
    for _ in range(12):  # each refusal is explained on stderr
        assert burster("code_of(cuda.cuIpcGetMemHandle(data))") != 0
    owner_of(broker)
    os.close(full)
    os.close(unread)


@pytest.mark.thorough
def test_a_paused_process_that_calls_exec_is_forgotten_and_its_job_goes_on(machine, broker):
    source = f"""{HOLD}
ready()
while not os.path.exists("exec"): time.sleep(0.02)
os.execvp("sh", ["sh", "-c", 'until [ -e more ]; do sleep 0.02; done; python -c "$0"', "from tour_gpu import *; Gpu(); print('again')"])
"""
    job = broker.submit(0.8, "python", "-c", source)
    job.working()
    owner = owner_of(broker)
    (machine.folder / "exec").touch()
    becomes(lambda: broker.claims("job")[0]["processes"], [])
    owner.kill()
    (machine.folder / "more").touch()
    assert (job.wait(), job.output.split()[-1]) == (0, "again")


@pytest.mark.parametrize("step", ["in-Checkpoint", "in-Restore"])
@pytest.mark.parametrize("end", ["kill", pytest.param("exec", marks=pytest.mark.thorough)])
def test_a_borrower_that_ends_in_a_move_beside_a_forked_child_holds_up_nobody(
    machine, broker, step, end
):
    claim, burster = burster_of(broker)
    burster(FORK)
    if step == "in-Restore":
        claim.park()
    fault = machine.fault(step, "hang")
    broker.client.move("resume" if step == "in-Restore" else "park", claim.id, wait=False)
    fault.struck()
    burster.kill() if end == "kill" else burster.begin("os.execvp('sleep', ['sleep', '600'])")
    until(lambda: burster.pid not in [process["pid"] for process in claim["processes"]])
    fault.lift()
    other = broker.claim(0.5)
    program = other.program()
    checksum = program.fill("8 * MiB")
    assert (other.park()["state"], program("data.checksum()")) == ("parked", checksum)
    assert program("code_of(cuda.cuMemAlloc(800 * MiB))") == 0
    assert broker.client.status()["gpus"][0]["problem"] is None


def test_an_owner_is_told_which_process_is_in_the_way(machine):
    broker = machine.broker(idle_after=600, max_wait=1)
    _, burster = burster_of(broker)
    machine.fault("cuCheckpointProcessLock", "error 999")
    owner = broker.claim(0.5).program()
    assert owner(WANT) == 2
    assert f"In the way: process {burster.pid} (it could not be parked" in owner.stderr


def test_a_park_that_failed_once_does_not_keep_an_owner_waiting_long(machine):
    broker = machine.broker(idle_after=600, max_wait=20)
    burster_of(broker)
    fault = machine.fault("cuCheckpointProcessLock", "error 600 once")
    owner_of(broker)
    assert fault.hits == 1
