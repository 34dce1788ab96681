"""The job queue, through the command line."""

import json
import os
import signal

import psutil
import pytest

from tests.support.machine import GPUFRAC
from tests.support.waiting import until


@pytest.fixture(scope="module")
def broker(module_machine):
    return module_machine.broker()


def test_a_job_runs_in_the_submitters_folder_and_environment(module_machine, broker):
    (folder := module_machine.folder / "a földer").mkdir()
    script = 'echo "$PWD|$COLOUR|$1"; echo oops >&2; exit 3'
    words = ("submit", "--gpu", "25%", "--", "sh", "-c", script, "sh", "$(no) 'shell'; --gpu")
    submitted = module_machine.gpufrac(*words, cwd=folder, added={"COLOUR": "grün"})
    job = submitted.stdout.removesuffix("\n")
    assert job.isdecimal()
    assert module_machine.gpufrac("wait", job).returncode == 3
    assert (
        module_machine.gpufrac("logs", job).stdout == f"{folder}|grün|$(no) 'shell'; --gpu\noops\n"
    )
    listed = {job["id"]: job for job in json.loads(module_machine.gpufrac("jobs", "--json").stdout)}
    assert (listed[job]["state"], listed[job]["exit_code"]) == ("failed", 3)


def test_a_job_reserves_its_whole_share_until_it_is_cancelled(module_machine, broker):
    first = broker.submit(0.6, "sh", "-c", "setsid sleep 600 & echo $!; wait")
    second, third = broker.submit(0.6, "true"), broker.submit(0.6, "true")
    grandchild = int(until(lambda: first.output))
    broker.let_it_plan()
    assert [job.state for job in (first, second, third)] == ["running", "queued", "queued"]
    assert module_machine.gpufrac("cancel", second.id).stdout == f"Job {second.id} is cancelled.\n"
    assert module_machine.gpufrac("cancel", first.id).returncode == 0
    assert not psutil.pid_exists(grandchild) or psutil.Process(grandchild).status() == "zombie"
    assert [job.wait() for job in (first, second, third)] == [128 + signal.SIGTERM, 1, 0]
    assert [job.state for job in (first, second, third)] == ["cancelled", "cancelled", "done"]
    assert "already ended" in module_machine.gpufrac("cancel", third.id).stderr


def test_logs_follow_a_job_to_its_end_and_keep_every_byte(module_machine, broker):
    source = "import os; [os.write(1, bytes(range(256)) * 4096) for _ in range(3)]"
    job = broker.submit(0.1, "python", "-c", source)
    followed = module_machine.gpufrac("logs", "-f", job.id, text=False)
    assert followed.stdout == bytes(range(256)) * 4096 * 3


def test_run_gives_a_share_and_passes_on_input_and_the_exit_code(module_machine, broker):
    source = "from tour_gpu import *; print(Gpu().memory()[1], input()); exit(5)"
    ran = module_machine.gpufrac(
        "run", "--gpu", "100MiB", "--limit=200M", "python", "-c", source, input="hi"
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (5, f"{200 * 2**20} hi\n", "")
    assert broker.client.status()["jobs"][-1]["exit_code"] == 5


def test_run_waits_for_room_and_passes_on_signals(module_machine, broker):
    blocker = broker.submit(1, "sleep", "600")
    blocker.becomes("running")
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    runner, log = module_machine.start(GPUFRAC, "run", "--gpu", "0.5", "--", "sh", "-c", script)
    until(lambda: broker.client.status()["jobs"][-1]["state"] == "queued")
    broker.client.cancel(blocker.id)
    until(lambda: log.read_text() == "ready\n")
    runner.terminate()
    assert runner.wait() == 9


def test_the_claim_of_a_run_that_is_killed_ends(module_machine, broker):
    runner, _ = module_machine.start(GPUFRAC, "run", "--gpu", "1", "--guaranteed", "sleep", "600")
    (claim,) = until(lambda: broker.claims("job"))
    assert claim["guarantee"] == broker.usable
    runner.kill()
    until(lambda: not broker.claims("job"))


def test_a_paused_job_can_be_cancelled(machine):
    broker = machine.broker(idle_after=600)
    job = broker.train()
    pid = job.working()
    broker.claim(0.5).program().fill(0.35 * machine.total)
    job.becomes("paused")
    assert machine.gpufrac("cancel", job.id).returncode == 0
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.gpus("2x512MiB")
def test_jobs_spread_over_the_gpus(machine):
    broker = machine.broker()
    pids = [broker.train().working() for _ in range(2)]
    assert [list(machine.on_card(index)) for index in range(2)] == [[pid] for pid in pids]
