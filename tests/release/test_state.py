"""What a release has stored opens whole. The files in `state_1` must never be edited."""

import asyncio
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jupyter_gpufrac.broker.store.ledger import TABLES, Ledger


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
            tables = ("claims", "processes", "jobs", "gpus", "node", "bookings")
            found = (ledger.execute(f"SELECT record FROM {t} ORDER BY id") for t in tables)
            columns = "SELECT name FROM pragma_table_info(?)"
            history = [
                ledger.execute(columns, [t]).fetchall() for t in ("events", "usage", "stints")
            ]
            return [json.loads(text) for table in found for (text,) in table], history

    async def copy(old, new):
        for kind in TABLES:
            assert all(await asyncio.gather(*map(new.save, old.load(kind))))
        old.close(), new.close()

    with closing(sqlite3.connect(tmp_path / "old")) as ledger:
        ledger.executescript((Path(__file__).with_name("state_1") / "every_table.sql").read_text())
    before, columns = rows(tmp_path / "old")
    asyncio.run(copy(*(Ledger(tmp_path / name) for name in ("old", "new"))))
    after, fresh_columns = rows(tmp_path / "new")
    assert after == before  # with no new key, so the first release can still read them
    assert columns == fresh_columns
