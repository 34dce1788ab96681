"""`gpufrac top`, `usage` and `drain`, and the documented routes."""

import csv
import io
import json
import os
import pty
import re
import sqlite3
import threading
from contextlib import closing, suppress
from datetime import datetime

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.machine import GPUFRAC
from tests.support.waiting import becomes, until

NAMES = ["=1+1", "\x1b[2J[bold]x[/bold]", "<img src=x onerror=alert(1)>"]
SHOWN = ["=1+1", "\\x1b[2J[bold]x[/bold]", "<img src=x onerror"]


@pytest.fixture
def broker(machine):
    return machine.broker()


def usage(machine, *options):
    return json.loads(machine.gpufrac("usage", "--json", *options).stdout)


@pytest.mark.thorough
def test_what_is_lent_is_put_down_to_the_owner_and_kept_through_a_restart(machine, broker):
    broker.claim(0.5, user="owner").program().fill("180 * 2**20")
    job = broker.submit(0.8, "sleep", "600")
    job.becomes("running")
    until(lambda: usage(machine, "--user", "owner")[0]["lent"] * 3600 > 0.3)
    broker.client.cancel(job.id)
    job.becomes("cancelled")
    broker.let_it_plan()
    broker.process.terminate()
    broker.process.wait()
    broker.start()
    rows = {row["user"]: row for row in usage(machine, "--since", "1d")}
    owner, (borrower,) = rows.pop("owner"), rows.values()
    # Of the job's 0.8, half a card was nobody's.
    assert owner["lent"] / borrower["borrowed"] == pytest.approx(0.3 / 0.8, rel=0.05)
    assert (borrower["lent"], owner["borrowed"]) == (0, 0)
    assert 0 < owner["used"] < owner["guaranteed"]
    kinds = [event["kind"] for event in broker.client.events()]
    assert kinds == ["done", "started", "cancelled", "started", "parked"]


def test_usage_is_grouped_by_local_period_and_both_ends_are_included(machine, broker):
    with closing(sqlite3.connect(broker.state_dir / "ledger.sqlite")) as ledger, ledger:
        for moment in (
            "2026-10-31 23:00",
            "2026-11-01 00:00",
            "2026-11-02 12:00",
            "2026-12-01 00:00",
        ):
            hour = -(-datetime.fromisoformat(moment).timestamp() // 3600)
            ledger.execute("INSERT INTO usage VALUES (?, 'a', 1, 0.5, 0.25, 0, 0, 0)", [hour])

    def hours(*options):
        return {row["period"]: row["guaranteed"] for row in usage(machine, *options)}

    assert hours("--by", "month") == {"2026-10": 1, "2026-11": 2, "2026-12": 1}
    assert hours("--by", "week", "--until", "2026-11") == {"2026-W44": 2, "2026-W45": 1}
    assert hours("--since", "2026-11-01", "--until", "2026/11/2") == {"all": 2}
    assert re.search(r"total +4.000 +2.000 +1.000", machine.gpufrac("usage", "--by", "day").stdout)


def test_names_stay_text_in_tables_and_csv(machine, broker):
    for name in NAMES:
        broker.claim(0.1, user=name)
    broker.submit(1, "echo", "\x1b]0;title\x07")
    until(lambda: len(usage(machine)) >= 3)
    for command in ("status", "top", "usage"):
        shown = machine.gpufrac(command).stdout
        assert ("\x1b" in shown, "\x07" in shown) == (False, False)
        assert all(name[:18] in shown for name in SHOWN), shown
    rows = list(csv.DictReader(io.StringIO(machine.gpufrac("usage", "--csv").stdout)))
    assert {"'=1+1", SHOWN[1], NAMES[2]} <= {row["user"] for row in rows}


def test_a_drained_gpu_takes_nothing_new_and_stays_so_through_a_restart(machine, broker):
    program = broker.claim(0.25).program()
    assert "takes no new servers or jobs" in machine.gpufrac("drain", "0").stdout
    broker.kill()
    broker.start()
    job = broker.submit(0.1, "true")
    with pytest.raises(Unavailable, match="being drained"):
        broker.claim(0.1)
    assert program.fill("2**20")
    assert job.state == "queued"
    machine.gpufrac("drain", "0", "--undo")
    job.becomes("done")


def test_top_in_a_terminal_drains_parks_and_cancels(machine, broker):
    claim = broker.claim(0.25, user="owner", idle_after=600)
    claim.program().fill("2**20")
    job = broker.submit(0.1, "sleep", "600")
    ours, theirs = pty.openpty()
    process, _ = machine.start(GPUFRAC, "top", stdin=theirs, stdout=theirs, added={"TERM": "xterm"})
    os.close(theirs)
    drawn = bytearray()

    def read():
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                drawn.extend(piece)

    threading.Thread(target=read, daemon=True).start()
    until(lambda: b"sleep 600" in drawn)
    os.write(ours, b"\x1b[Bdyjpyjcn")
    becomes(
        lambda: (broker.client.status()["gpus"][0]["drained"], claim["state"]), (True, "parked")
    )
    assert job.state == "running"
    os.write(ours, b"cyq")
    job.becomes("cancelled")
    assert process.wait() == 0
