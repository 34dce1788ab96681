"""The broker may die, and the ledger is what the next one has."""

import sqlite3

import pytest

from tests.support.waiting import until


@pytest.mark.thorough
def test_the_next_broker_finds_claims_jobs_and_parked_processes(machine):
    broker = machine.broker()
    claim = broker.claim(0.5)
    program = claim.program()
    checksum = program.fill(0.35 * machine.total)
    job = broker.train()
    job.working()
    queued = broker.submit(0.9, "echo", "ran")
    broker.kill()
    program.begin("data.checksum()")
    until(lambda: "waiting for the broker" in program.stderr)
    broker.start()
    assert program.result() == checksum
    assert job.finishes_right()
    assert (queued.wait(), queued.output) == (0, "ran\n")


def test_work_goes_on_within_its_grant_and_an_exit_code_is_kept_while_the_broker_is_away(machine):
    broker = machine.broker()
    program = broker.claim(0.25).program()
    checksum = program.fill("32 * MiB")
    job = broker.submit(0.1, "sh", "-c", "echo up; until [ -e go ]; do sleep 0.02; done; exit 4")
    until(lambda: job.output)
    broker.kill()
    assert program("Array(gpu, MiB).free(); data.checksum()") == checksum
    assert program("code_of(cuda.cuMemAlloc(200 * MiB))") == 2
    (machine.folder / "go").touch()
    until(lambda: (broker.state_dir / "jobs" / f"{job.id}.exit").read_text().strip() == "4")
    broker.start()
    assert job.wait() == 4


@pytest.mark.gpus("1xa100-40gb")
@pytest.mark.parametrize("phase", ["parking", "resuming"])
def test_a_move_that_a_broker_died_in_is_finished_by_the_next(machine, phase, threads):
    broker = machine.broker()
    claim = broker.claim(0.5)
    program = claim.program()
    checksum = program.fill("MiB")
    program("check(cuda.cuMemAlloc(3 * 2**30))")  # never touched, but it takes a while to move
    if phase == "resuming":
        claim.park()
    threads.submit(broker.client.move, "park" if phase == "parking" else "resume", claim.id)
    claim.becomes(phase)
    broker.kill()
    broker.start()
    assert program("data.checksum()") == checksum


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 99"), "has format 99"),
        (lambda path: path.write_text("not a database\n" * 99), "cannot be read"),
    ],
    ids=["newer", "damaged"],
)
def test_a_ledger_that_cannot_be_read_is_refused_and_left_alone(machine, spoil, says):
    spoil(ledger := machine.folder / "ledger.sqlite")
    before = ledger.read_bytes()
    ran = machine.gpufrac("broker", f"--Broker.state_dir={machine.folder}")
    assert (ran.returncode, ran.stderr.count("\n"), ledger.read_bytes()) == (1, 1, before)
    assert says in ran.stderr


def test_a_second_broker_is_refused_and_the_first_goes_on(machine):
    broker = machine.broker()
    state = f"--Broker.state_dir={broker.state_dir}"
    assert "already running" in machine.gpufrac("broker", state).stderr
    elsewhere = {"GPUFRAC_SOCKET": str(machine.folder / "other.sock")}
    assert "Another broker is using" in machine.gpufrac("broker", state, added=elsewhere).stderr
    broker.let_it_plan()
