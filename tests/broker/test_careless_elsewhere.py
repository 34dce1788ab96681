"""Careless borrowers on several GPUs, and on MIG."""

import os
import signal
import subprocess
import sys

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.careless import FORK, is_gone, listed
from tests.support.machine import GPUFRAC
from tests.support.outside import set_compute_mode
from tests.support.waiting import until

pytestmark = pytest.mark.thorough
ON_BOTH = """
import os, signal, time
from tour_gpu import *
gpu = Gpu()
for device in (1, 0):
    check(cuda.cuCtxSetCurrent(check(cuda.cuDevicePrimaryCtxRetain(device))))
    check(cuda.cuMemAlloc(400 * 2**20))
"""
ON_AN_INSTANCE = """
import os, signal, time
from tour_gpu import *
gpu = Gpu()
check(cuda.cuMemAlloc(30 * 2**30))
"""
READY = '\nprint("working as", os.getpid(), flush=True)\n'
HABITS = {
    "never synchronises": f"{READY}while True: gpu.spin(0.003)",
    "never ends a capture": (
        "stream = check(cuda.cuStreamCreate(1))\n"
        f"check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0))){READY}time.sleep(600)"
    ),
}


def run_and_kill(machine, source, *options):
    """Gives the worker that a killed `gpufrac run` and its killed script leave behind."""
    source += f"{FORK}\nprint(os.getpid(), child, flush=True); time.sleep(600)"
    command = (GPUFRAC, "run", *options, sys.executable, "-c", source)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    script, worker = map(int, run.stdout.readline().split())
    run.kill()
    os.kill(script, signal.SIGKILL)
    return worker


@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("habit", HABITS)
def test_a_job_on_two_gpus_makes_way(machine, habit):
    broker = machine.broker(idle_after=600)
    job = broker.submit(2, "python", "-c", ON_BOTH + HABITS[habit])
    job.working()
    broker.claim(0.5).program().fill("200 * MiB")
    assert job.state == "paused"


@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("share", [0.5, 2])
def test_a_forked_worker_on_two_gpus_makes_way(machine, share):
    broker = machine.broker(idle_after=600)
    worker = run_and_kill(machine, ON_BOTH, "--gpu", "2")
    assert len(listed(broker, worker)[0]["gpus"]) == 2
    broker.claim(share).program().fill("200 * MiB")
    assert is_gone(worker)


@pytest.mark.gpus("1xa100-40gb:mig")
def test_a_forked_worker_does_not_keep_an_instance_that_was_lent(machine):
    broker = machine.broker()
    claim = broker.claim("1", isolated=True)
    worker = run_and_kill(machine, ON_AN_INSTANCE, "--mig", "7g.40gb", "--restartable")
    assert claim.program()("gpu = Gpu(); code_of(cuda.cuMemAlloc(30 * 2**30))") == 0
    until(lambda: is_gone(worker))


@pytest.mark.gpus("1xa100-40gb:mig")
def test_a_script_that_outlives_its_run_does_not_keep_an_instance_that_was_lent(machine):
    broker = machine.broker()
    claim = broker.claim("1", isolated=True)
    source = f"{ON_AN_INSTANCE}print(os.getpid(), flush=True); time.sleep(600)"
    command = (GPUFRAC, "run", "--mig", "7g.40gb", "--restartable", sys.executable, "-c", source)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    script = int(run.stdout.readline())
    run.kill()
    until(lambda: broker.client.job("1")["state"] == "failed")
    assert claim.program()("gpu = Gpu(); code_of(cuda.cuMemAlloc(30 * 2**30))") == 0
    assert is_gone(script)


@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("share", [0.5, 2])
def test_a_job_on_two_gpus_makes_way_after_a_park_has_failed(machine, share):
    broker = machine.broker(idle_after=600)
    job = broker.submit(2, "python", "-c", f"{ON_BOTH}{READY}time.sleep(600)")
    job.working()
    fault = machine.fault("cuCheckpointProcessLock", "error 999 once")
    broker.claim(share).program().fill("200 * MiB")
    fault.struck()
    assert job.state == "paused"


@pytest.mark.gpus("2x512MiB")
def test_a_job_on_two_gpus_runs_on_while_parking_has_stopped_on_one(machine):
    broker = machine.broker(idle_after=600, max_wait=2)
    job = broker.submit(2, "python", "-c", f"{ON_BOTH}{READY}time.sleep(600)")
    job.working()
    set_compute_mode(machine, "EXCLUSIVE_PROCESS", index=1)
    until(lambda: broker.client.status()["gpus"][1]["problem"])
    claim = broker.claim(0.5)
    assert claim["gpu"] == broker.client.status()["gpus"][0]["uuid"]
    owner = claim.program()
    assert owner("code_of(cuda.cuInit(0))") == 0
    assert owner("code_of(cuda.cuDevicePrimaryCtxRetain(0))") == 2
    until(lambda: "gpufrac cannot move" in owner.stderr)
    assert (job.state, "could not be parked" in broker.log) == ("running", False)
    set_compute_mode(machine, "DEFAULT", index=1)
    until(lambda: not broker.client.status()["gpus"][1]["problem"])
    owner.fill("200 * MiB")
    assert job.state == "paused"


@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize(("gpus", "gated"), [(2, True), (1, False)])
def test_a_borrower_does_not_take_the_room_that_it_left_for_a_guaranteed_job(machine, gpus, gated):
    broker = machine.broker(min_stay=0, use_gate=gated, park_ungated=not gated, gpus=[0, 1][:gpus])
    source = "import os, time\nfrom tour_gpu import *\nGpu(); check(cuda.cuMemAlloc(400 * 2**20))"
    borrower = broker.submit(gpus, "python", "-c", f"{source}{READY}time.sleep(600)")
    borrower.working()
    assert broker.submit(gpus, "python", "-c", source, options=["--guaranteed"]).wait() == 0
    assert broker.log.count("Parked process") == 1
    borrower.becomes("running")


# Holds up the runner of each job as it starts, for as long as the file exists.
SLOW_RUNNER = """
import os, sys, time
while "jupyter_gpufrac.broker.jobs.runner" in sys.orig_argv and os.path.exists({file!r}):
    time.sleep(0.02)
"""


@pytest.mark.gpus("1xa100-40gb:mig")
def test_a_job_that_makes_way_before_it_has_begun_uses_up_no_restart(machine):
    slow = machine.folder / "slow"
    slow.touch()
    (machine.folder / "site/sitecustomize.py").write_text(SLOW_RUNNER.format(file=str(slow)))
    broker = machine.broker()
    job = broker.submit(1, "echo", "ran", options=["--restartable"])
    job.becomes("running")
    owner = broker.claim("1", isolated=True).program()
    owner.fill("8 * MiB")
    job.becomes("queued")
    slow.unlink()
    owner.kill()
    assert (job.wait(), job.output, broker.client.job(job.id)["restarts"]) == (0, "ran\n", 0)


@pytest.mark.gpus("2x512MiB")
def test_an_owner_of_two_gpus_does_not_wait_because_its_own_park_has_failed(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim(2)
    kernel = claim.program()
    kernel.fill("8 * MiB")
    machine.fault("cuCheckpointProcessCheckpoint", "error 999")  # which is never tried again
    broker.client.move("park", claim.id, wait=False)
    until(lambda: "cannot be parked" in claim.notes())
    assert kernel("code_of(cuda.cuMemAlloc(400 * MiB))") == 0


GROWS_WHEN_TOLD = """
while not os.path.exists("grow"): time.sleep(0.02)
check(cuda.cuMemAlloc(150 * 2**20))
"""


@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("share", [0.6, 2])
def test_a_job_that_can_never_be_parked_is_left_to_finish(machine, share):
    broker = machine.broker(idle_after=600, gpus=[0, 1][: round(share)])
    source = "import os, time\nfrom tour_gpu import *\nGpu(); check(cuda.cuMemAlloc(100 * 2**20))"
    job = broker.submit(share, "python", "-c", source + READY + GROWS_WHEN_TOLD)
    job.working()
    machine.fault("cuCheckpointProcessCheckpoint", "error 999")
    owner = broker.claim(0.9).program()
    owner.begin("gpu = Gpu(); code_of(cuda.cuMemAlloc(440 * MiB))")
    until(lambda: "it cannot be parked" in broker.log)
    (machine.folder / "grow").touch()
    assert (job.wait(), owner.result()) == (0, 0)


IGNORES_SIGTERM = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: print("told to stop", flush=True))
print("working as", os.getpid(), flush=True)
while not os.path.exists("finish"): time.sleep(0.02)
"""


@pytest.mark.gpus("1xa100-40gb:mig")
def test_the_instance_of_a_job_that_is_slow_to_stop_is_not_promised_twice(machine):
    broker = machine.broker()
    command = (GPUFRAC, "run", "--mig", "7g.40gb", sys.executable, "-c", IGNORES_SIGTERM)
    run, _ = machine.start(*command, stdout=subprocess.PIPE)
    run.stdout.readline()
    broker.client.cancel("1")
    assert run.stdout.readline() == "told to stop\n"
    with pytest.raises(Unavailable, match="no room for a MIG instance"):
        broker.claim("1", isolated=True)
    (machine.folder / "finish").touch()
    until(lambda: not broker.claims("job"))
    broker.claim("1", isolated=True).program().fill("8 * MiB")


@pytest.mark.gpus("1xa100-40gb:mig")
@pytest.mark.parametrize("profile", ["7g.40gb", "3g.20gb"])
@pytest.mark.parametrize("who", ["a server", "a guaranteed job"])
def test_a_forked_worker_does_not_keep_a_new_guarantee_off_mig(machine, who, profile):
    broker = machine.broker()
    worker = run_and_kill(machine, ON_AN_INSTANCE, "--mig", "7g.40gb")
    until(lambda: broker.client.job("1")["state"] == "failed")
    listed(broker, worker)
    assert profile in broker.client.status()["gpus"][0]["mig"]["available"]
    if who == "a server":
        broker.claim(None, mig=profile).program().fill("8 * MiB")
    else:
        job = machine.gpufrac("submit", "--mig", profile, "--guaranteed", "true").stdout.strip()
        assert machine.gpufrac("wait", job).returncode == 0
    assert is_gone(worker)
