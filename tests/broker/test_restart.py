"""The broker may die, and the ledger is what the next one has."""

import asyncio
import json
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jupyter_gpufrac.broker.ledger import TABLES, Ledger
from tests.support.waiting import until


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


@pytest.mark.skipif(os.geteuid() != 0, reason="its jobs are root's")
def test_a_ledger_of_format_1_opens_whole(machine):
    (state := machine.folder / "state").mkdir()
    shutil.copytree(Path(__file__).with_name("state_1") / "jobs", state / "jobs")
    with closing(sqlite3.connect(state / "ledger.sqlite")) as ledger:
        ledger.executescript((Path(__file__).with_name("state_1") / "ledger.sql").read_text())
    broker = machine.broker()
    assert broker.client.job("2", "ended")["exit_code"] == 0
    status = broker.client.status()
    assert [(c["user"], c["guarantee"], c["limit"]) for c in status["claims"]] == [
        ("student", 131533373, 263066747)
    ]
    assert [(j["id"], j["state"], j["exit_code"]) for j in status["jobs"]] == [
        ("1", "failed", 3),
        ("2", "done", 0),
    ]
    assert [broker.client.logs(job) for job in "12"] == [b"first\n", b"second\n"]
    assert broker.submit(0.1, "true").id == "3"


def test_every_record_and_column_of_format_1_is_read_and_stored_again_unchanged(tmp_path):
    def rows(path):
        with closing(sqlite3.connect(path)) as ledger:
            found = (ledger.execute(f"SELECT record FROM {t} ORDER BY id") for t in TABLES.values())
            columns = "SELECT name FROM pragma_table_info(?)"
            history = [
                ledger.execute(columns, [t]).fetchall() for t in ("events", "usage", "stints")
            ]
            return [json.loads(text) for table in found for (text,) in table], history

    async def copy(old, new):
        for kind in TABLES:
            assert set(await asyncio.gather(*map(new.save, old.load(kind)))) == {True}
        old.close(), new.close()

    with closing(sqlite3.connect(tmp_path / "old")) as ledger:
        ledger.executescript((Path(__file__).with_name("state_1") / "every_table.sql").read_text())
    before, columns = rows(tmp_path / "old")
    asyncio.run(copy(*(Ledger(tmp_path / name, logging.getLogger()) for name in ("old", "new"))))
    after, fresh_columns = rows(tmp_path / "new")
    assert [
        {key: new[key] for key in old} for old, new in zip(before, after, strict=True)
    ] == before
    assert columns == fresh_columns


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
    assert "already listens" in machine.gpufrac("broker", state).stderr
    elsewhere = {"GPUFRAC_SOCKET": str(machine.folder / "other.sock")}
    assert "Another broker is using" in machine.gpufrac("broker", state, added=elsewhere).stderr
    broker.let_it_plan()
