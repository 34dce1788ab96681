"""The broker's own disk, clock and ledger."""

import json
import os
import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from tests.support.waiting import until

MiB = 2**20


@pytest.fixture
def small_disk(machine):
    (disk := machine.folder / "state").mkdir()
    if (
        os.geteuid()
        or machine.run("mount", "-t", "tmpfs", "-o", "size=8m", "none", disk).returncode
    ):
        pytest.skip("needs to mount a tmpfs")
    yield disk
    machine.run("umount", "--lazy", disk)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass


def test_job_logs_leave_disk_space_free(machine, small_disk):
    broker = machine.broker()
    for _ in range(2):
        job = broker.submit(0.1, "seq", "3000000")
        assert (job.wait(), broker.client.logs(job.id, -8)) == (0, b"3000000\n")
    assert broker.claim(0.5)


@pytest.mark.thorough
def test_on_a_full_disk_new_work_is_refused_and_owners_still_get_their_memory(machine, small_disk):
    broker = machine.broker()
    kernel = broker.claim(0.5).program()
    checksum = kernel.fill("200 * MiB")
    job = broker.train()
    job.working()
    for _ in range(3):
        fill(small_disk)
        assert kernel("data.checksum()") == checksum
        job.becomes("running")
    assert "cannot write its ledger" in machine.gpufrac("submit", "--gpu", "1", "true").stderr
    (machine.folder / "finish").touch()
    assert job.wait() == 0
    (small_disk / "filler").unlink()
    assert broker.submit(0.1, "true").wait() == 0


def test_queued_jobs_wait_while_the_disk_is_full_and_then_run(machine, small_disk):
    broker = machine.broker()
    first = broker.submit(0.9, "sh", "-c", "echo up; until [ -e go ]; do sleep 0.05; done")
    until(lambda: first.output)
    queued = [broker.submit(0.9, "echo", word) for word in ("one", "two")]
    fill(small_disk)
    (machine.folder / "go").touch()
    for job in queued:
        until(lambda job=job: "disk is full" in (broker.client.job(job.id)["reason"] or ""))
    assert [broker.client.job(job.id)["started"] for job in queued] == [None, None]
    (small_disk / "filler").unlink()
    assert [(job.wait(), job.output) for job in queued] == [(0, "one\n"), (0, "two\n")]
    assert [broker.client.job(job.id)["restarts"] for job in queued] == [0, 0]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_broker_starts_on_a_full_disk_and_resumes_what_is_parked(machine, small_disk, how):
    broker = machine.broker()
    kernel = (claim := broker.claim(0.5)).program()
    checksum = kernel.fill("20 * MiB")
    broker.client.move("park", claim.id)
    broker.process.send_signal(how)
    broker.process.wait()
    fill(small_disk)
    broker.start()
    assert kernel("data.checksum()") == checksum


@pytest.mark.thorough
def test_resumes_go_on_beside_a_program_that_takes_all_the_space_that_comes_free(
    machine, small_disk
):
    broker = machine.broker()
    kernel = (claim := broker.claim(0.5)).program()
    checksum = kernel.fill("4 * MiB")
    for _ in range(24):
        broker.client.move("park", claim.id)
        fill(small_disk)
        assert kernel("data.checksum()") == checksum


def test_all_logs_together_stay_within_their_total_and_keep_their_ends(machine):
    broker = machine.broker(max_logs=2 * MiB)
    jobs = []
    for _ in range(4):
        jobs.append(broker.submit(0.1, "seq", "150000"))
        assert jobs[-1].wait() == 0
    assert sum(log.stat().st_size for log in broker.state_dir.glob("jobs/*.log")) <= 2 * MiB
    assert jobs[0].output.startswith("gpufrac: the rest of this log was deleted")
    assert jobs[-1].output.startswith("1\n2\n")
    assert all(broker.client.logs(job.id, -7) == b"150000\n" for job in jobs)


# Sets the clock of every Python process of the test forward by a day, once the file exists.
STEP = """
import os, time
real = time.time
time.time = lambda: real() + 86400 * os.path.exists({file!r})
"""


def test_a_step_of_the_clock_times_no_job_out(machine):
    step = machine.folder / "step"
    (machine.folder / "site/sitecustomize.py").write_text(STEP.format(file=str(step)))
    broker = machine.broker()
    job = broker.submit(0.5, "sleep", "600", options=["--time", "1h"])
    job.becomes("running")
    step.touch()
    for _ in range(2):
        broker.let_it_plan()
        assert not broker.client.job(job.id)["timed_out"]
        broker.restart()


def test_a_name_that_is_not_utf_8_loses_nobodys_usage(machine):
    broker = machine.broker()
    for user in ("ren\udce9", "plain"):
        broker.claim(0.25, user=user)
    names = until(lambda: len(rows := broker.client.usage()) == 2 and rows)
    assert [row["user"] for row in names] == ["plain", "ren\\udce9"]


def test_a_ledger_from_a_later_release_loads(machine):
    broker = machine.broker(idle_after=600)
    claim = broker.claim(0.5, compute=0.5)
    kernel = claim.program()
    checksum = kernel.fill("MiB")
    job = broker.submit(0.1, "true")
    job.wait()
    claim.park()
    broker.process.terminate()
    broker.process.wait()
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        for table in ("claims", "processes", "jobs", "gpus"):
            for key, text in ledger.execute(f"SELECT * FROM {table}").fetchall():
                record = json.loads(text) | {"from_the_future": [1]}
                record.get("compute", {})["weight"] = 2
                ledger.execute(f"REPLACE INTO {table} VALUES (?, ?)", [key, json.dumps(record)])
    broker.start()
    assert (kernel("data.checksum()"), claim["compute"], job.state) == (checksum, 0.5, "done")
