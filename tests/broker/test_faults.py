"""Each party is killed at each step of a move, and the driver fails in each way that it can."""

import os
import shutil
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from jupyter_gpufrac.broker.jobs.runner import NOT_BEGUN
from jupyter_gpufrac.errors import Unavailable
from tests.support.careless import is_suspended
from tests.support.waiting import becomes, until

MiB = 2**20
RUNNING = 0
# A call that hangs before it has reached the target, and then in the target.
STEPS = [
    f"{where}{verb}"
    for verb in ("Lock", "Checkpoint", "Restore", "Unlock")
    for where in ("cuCheckpointProcess", "in-")
]
ALWAYS = {
    ("broker", "in-Restore"),
    ("helper", "in-Checkpoint"),
    ("helper", "cuCheckpointProcessRestore"),
}
CASES = [
    pytest.param(who, step, marks=() if (who, step) in ALWAYS else pytest.mark.thorough)
    for who in ("broker", "helper", "broker and helper", "kernel", "job", "server")
    for step in STEPS
]


def gpu_problem(broker):
    return broker.client.status()["gpus"][0]["problem"]


def working(machine, broker, **more):
    claim = broker.claim(0.5, **more)
    program = claim.program()
    return claim, program, program.fill(0.35 * machine.total)


@pytest.mark.parametrize(("who", "step"), CASES)
@pytest.mark.thorough
def test_a_death_at_any_step_of_a_handoff_loses_nothing_else(machine, who, step):
    broker = machine.broker()
    server, _ = machine.start("sleep", "600")
    claim, program, checksum = working(machine, broker, start_timeout=600)
    broker.client.confirm_claim(claim.id, server.pid)
    # The one to be killed is the one being moved: the job's park follows the kernel's call.
    parking = "Lock" in step or step.endswith("Checkpoint")
    fault = machine.fault(step, "hang") if parking and who != "job" else None
    job = broker.train()
    if not fault:
        job_pid = job.working()
        if who == "job" and not parking:
            program("gpu.wait(); time.sleep(0)")
            becomes(lambda: claim["parked"], 0)
        fault = machine.fault(step, "hang")
        program.begin("0" if who == "job" and not parking else "gpu.wait()")
    else:
        program.begin("0")
    fault.struck()

    helper = broker.helper
    if "broker" in who:
        broker.kill()
    if "helper" in who:
        helper.kill()
    if who in ("kernel", "job", "server"):
        os.kill({"kernel": program.pid, "server": server.pid}.get(who) or job_pid, signal.SIGKILL)
    fault.lift()
    if "broker" in who:
        broker.start()

    if "helper" in who and step == "cuCheckpointProcessRestore":
        # Nobody can know whether that call was made, so only an admin may have it repeated.
        assert "was cut short" in until(lambda: gpu_problem(broker))
        assert "safe in host RAM" in claim.notes()
        assert machine.gpufrac("clear", "0").returncode == 0
    if (
        who == "server"
    ):  # what is left of its claim only borrows, so it may have to wait for the job
        (machine.folder / "finish").touch()
    if who != "kernel":
        program.result()
        assert program("data.checksum()") == checksum
        assert machine.observer(f"checkpoint('GetState', {program.pid})") == RUNNING
        program.kill()
    if who == "job":
        assert job.wait() == 128 + signal.SIGKILL
    else:
        assert job.finishes_right()
    assert job.output.count("working as") == 1
    server.kill()
    becomes(lambda: (broker.client.status()["claims"], machine.on_card()), ([], {}))
    assert (gpu_problem(broker), "Traceback" in broker.log) == (None, False)


@pytest.mark.thorough
def test_a_lock_that_times_out_leaves_it_running_and_is_not_tried_in_a_loop(machine):
    broker = machine.broker()
    claim, program, checksum = working(machine, broker)
    fault = machine.fault("cuCheckpointProcessLock", "error 600")
    job = broker.train()
    until(lambda: "could not be parked" in claim.notes())
    for _ in range(3):
        broker.let_it_plan()
    assert (fault.hits, job.state, program("data.checksum()")) == (1, "queued", checksum)


@pytest.mark.parametrize("step", ["in-Checkpoint", "in-Restore", "cuCheckpointProcessRestore"])
@pytest.mark.thorough
def test_a_process_that_the_driver_destroys_is_reported_and_handoff_stops(machine, step):
    broker = machine.broker(idle_after=600)
    claim, program, _ = working(machine, broker)
    other_claim = broker.claim(0.25, 0.8)
    other = other_claim.program()
    checksum = other.fill("MiB")
    fault = machine.fault(step, "error 999")
    with suppress(Unavailable):
        claim.park()
    assert program("code_of(cuda.cuCtxSynchronize())") != 0
    claim.becomes("lost")
    until(lambda: "Save your work" in program.stderr)
    assert (fault.hits, "Save your work" in claim.notes()) == (1, True)
    fault.lift()
    program.kill()

    broker.kill()
    broker.start()
    assert "PARKING HAS STOPPED on GPU" in broker.log
    assert f"lost process {program.pid}" in machine.gpufrac("status").stdout
    with pytest.raises(Unavailable, match="gpufrac clear 0"):
        other_claim.park()
    assert other("code_of(cuda.cuMemAlloc(200 * MiB))") == 2
    small, large = broker.submit(0.2, "true"), broker.submit(0.5, "true")
    assert (small.wait(), large.state) == (0, "queued")
    machine.gpufrac("clear", "0")
    assert (large.wait(), other_claim.park()["state"]) == (0, "parked")
    assert other("data.checksum()") == checksum


@pytest.mark.gpus("2x512MiB")
@pytest.mark.thorough
def test_a_card_that_falls_off_the_bus_takes_no_work_and_stops_no_other(machine):
    broker = machine.broker()
    doomed, program, _ = working(machine, broker)
    machine.fault("gpu0", "")
    assert "NVML cannot read" in until(lambda: gpu_problem(broker))
    assert program("code_of(cuda.cuCtxSynchronize())") == 999
    for _ in range(2):
        claim = broker.claim(0.25)
        assert claim["gpu"] != doomed["gpu"]
        assert claim.program().fill("MiB")
        assert claim.park()["state"] == "parked"
        broker.kill()
        broker.start()


@pytest.mark.thorough
def test_an_outsider_that_comes_at_the_last_moment_only_delays_a_resume(machine):
    broker, outsider = machine.broker(), machine.program()
    claim, program, checksum = working(machine, broker)
    claim.park()
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger:
        ledger.execute("BEGIN IMMEDIATE")  # holds the resume up between its plan and its call
        program.begin("data.checksum()")
        claim.becomes("resuming")
        outsider("Gpu(); check(cuda.cuMemAlloc(400 * MiB))")
    until(lambda: "could not be resumed" in claim.notes())
    outsider.kill()
    assert program.result() == checksum


@pytest.mark.thorough
def test_rescue_brings_back_what_there_is_room_for(machine):
    broker = machine.broker()
    _, program, checksum = working(machine, broker)
    job = broker.train()
    job_pid = job.working()
    queued = broker.submit(0.5, "touch", "ran")
    rescue = ("rescue", f"--Broker.state_dir={broker.state_dir}")
    assert "already running" in machine.gpufrac(*rescue).stderr
    broker.kill()
    ran = machine.gpufrac(*rescue)
    assert (ran.returncode, "there is no room for it" in ran.stderr) == (1, True)
    os.kill(job_pid, signal.SIGKILL)
    assert machine.gpufrac(*rescue).returncode == 0
    assert (program("data.checksum()"), (machine.folder / "ran").exists()) == (checksum, False)
    broker.start()
    assert queued.wait() == 0


def test_with_its_ledger_lost_a_broker_still_brings_back_what_is_parked(machine):
    broker = machine.broker()
    claim, parked, checksum = working(machine, broker)
    running = broker.claim(0.25).program()
    other_checksum = running.fill("8 * MiB")
    claim.park()
    broker.kill()
    shutil.rmtree(broker.state_dir)
    broker.start()
    assert parked("data.checksum()") == checksum
    assert running("Array(gpu, 64 * MiB); data.checksum()") == other_checksum
    assert running("code_of(cuda.cuMemAlloc(100 * MiB))") == 2


def test_a_reused_pid_is_not_taken_for_the_old_process(machine):
    broker = machine.broker()
    claim, program, _ = working(machine, broker)
    claim.park()
    broker.kill()
    program.kill()
    stranger = machine.program()
    checksum = stranger.fill("MiB")
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        swap = (f"{program.pid}:", f"{stranger.pid}:") * 2
        ledger.execute(
            "UPDATE processes SET id = replace(id, ?, ?), record = replace(record, ?, ?)", swap
        )
    restores = machine.fault("cuCheckpointProcessRestore", "delay 0")
    broker.start()
    assert (claim["parked"], stranger("data.checksum()"), restores.hits) == (0, checksum, 0)


def test_with_the_broker_away_a_gate_keeps_to_its_compute_limit(machine):
    broker = machine.broker()
    program = broker.claim(0.5, compute_limit=0.25).program()
    program("gpu = Gpu(); gpu.spin(0); gpu.wait()")
    broker.kill()
    # Unpaced, they would all be queued at once. A slow machine only makes this figure smaller.
    assert (
        program("""
        began = time.monotonic()
        [gpu.spin(0.005) for _ in range(80)], gpu.wait()
        0.4 / (time.monotonic() - began)
    """)
        < 0.35
    )
    broker.start()
    program("gpu.spin(0.005); gpu.wait()")


def test_a_jobs_log_is_bounded_and_keeps_its_end(machine):
    job = machine.broker(max_log=2000).submit(0.1, "seq", "1000000")
    assert job.wait() == 0
    assert (job.output[:4], job.output[-8:], len(job.output) < 4200) == (
        "1\n2\n",
        "1000000\n",
        True,
    )
    assert "the log is full" in job.output


def test_a_job_that_a_broker_died_while_starting_runs_once(machine):
    broker = machine.broker()
    blocker, job = broker.submit(1, "sleep", "600"), broker.submit(1, "echo", "ran")
    blocker.becomes("running")
    broker.kill()
    # As it is left by a death after the ledger has the job running, and before it is handed over.
    (broker.state_dir / f"jobs/{job.id}.exit").write_bytes(NOT_BEGUN)
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE jobs SET record = replace(record, 'queued', 'running')")
    broker.start()
    broker.client.cancel(blocker.id)
    assert (job.wait(), job.output) == (0, "ran\n")


def test_a_job_whose_shepherd_is_killed_neither_vanishes_nor_runs_again(machine):
    broker = machine.broker()
    job = broker.train()
    psutil.Process(job.working()).parent().kill()
    job.becomes("failed")
    assert "left no exit code" in machine.gpufrac("wait", job.id).stderr
    assert job.output.count("working as") == 1


@pytest.mark.thorough
def test_a_short_chaos_run(machine):
    options = ("--handoffs=300", "--faults=40", "--gpus=2")
    ran = machine.run(
        sys.executable,
        "-m",
        "benchmarks.chaos",
        *options,
        cwd=Path(__file__).parents[2],
        timeout=390,
    )
    assert "nothing was lost" in ran.stdout, ran.stdout + ran.stderr


@pytest.mark.parametrize("step", ["in-Checkpoint", "in-Restore"])
@pytest.mark.thorough
def test_a_broker_that_is_told_to_stop_finishes_its_move_first(machine, step):
    broker = machine.broker()
    _, program, checksum = working(machine, broker)
    fault, job = machine.fault(step, "hang"), broker.train()
    if step == "in-Restore":
        job.working()
        program.begin("gpu.wait()")
    else:
        program.begin("0")
    fault.struck()
    broker.process.terminate()
    becomes(Path(machine.socket).exists, False)
    fault.lift()
    assert broker.process.wait() == 0
    assert broker.log.splitlines()[-1].endswith(
        "1 parked processes are waiting for it to start again."
    )
    broker.start()
    program.result()
    assert (program("data.checksum()"), gpu_problem(broker)) == (checksum, None)


@pytest.mark.thorough
def test_a_borrower_that_is_suspended_still_makes_way_and_stays_suspended(machine):
    broker = machine.broker()
    _, program, checksum = working(machine, broker)
    job = broker.train()
    os.kill(pid := job.working(), signal.SIGSTOP)
    assert program("data.checksum()") == checksum
    assert job.state == "paused"
    until(lambda: is_suspended(pid))
    program.kill()
    os.kill(pid, signal.SIGCONT)
    assert job.finishes_right()


@pytest.mark.thorough
def test_a_suspended_notebook_is_not_woken_for_a_loan(machine):
    broker = machine.broker()
    claim, program, _ = working(machine, broker)
    os.kill(program.pid, signal.SIGSTOP)
    claim.becomes("idle")
    job = broker.train()
    broker.let_it_plan()
    assert (job.state, claim["parked"]) == ("queued", 0)


@pytest.mark.parametrize("step", ["in-Checkpoint", "in-Restore"])
@pytest.mark.thorough
def test_ctrl_z_in_the_middle_of_a_move_takes_effect_after_it(machine, step):
    broker = machine.broker()
    claim, program, checksum = working(machine, broker)
    if step == "in-Restore":
        claim.park()
    fault = machine.fault(step, "hang")
    broker.client.move("park" if step == "in-Checkpoint" else "resume", claim.id, wait=False)
    fault.struck()
    os.kill(program.pid, signal.SIGSTOP)
    fault.lift()
    until(lambda: claim["state"] not in ("parking", "resuming") and is_suspended(program.pid))
    os.kill(program.pid, signal.SIGCONT)
    assert program("data.checksum()") == checksum
