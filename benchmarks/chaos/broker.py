"""The broker that is under test, with its clock, its log and its ledger."""

import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from .owners import MAX_WAIT, Broken
from .programs import MiB

MAX_LOGS = 8 * MiB
SETTINGS = {
    "idle_after": 0.05,
    "min_stay": 0,
    "max_wait": MAX_WAIT,
    "max_log": MiB // 2,
    "max_logs": MAX_LOGS,
}
# The machine's own clock is left alone. The broker's is an hour ahead for each byte of a file.
CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + 3600 * os.stat({file!r}).st_size
"""


class Broker:
    def __init__(self, variables: dict[str, str], state: Path) -> None:
        folder = Path(variables["GPUFRAC_SIM"])
        self._state, self._log = state, folder / "broker.log"
        site = folder / "site"
        site.mkdir()
        self._hours = site / "hours"
        self._hours.touch()
        (site / "sitecustomize.py").write_text(CLOCK.format(file=str(self._hours)))
        paths = filter(None, [str(site), variables.get("PYTHONPATH")])
        self._variables = variables | {"PYTHONPATH": ":".join(paths)}
        self._last_event = self._checked = 0

    def start(self) -> None:
        settings = SETTINGS | {"state_dir": self._state}
        options = [f"--Broker.{name}={value}" for name, value in settings.items()]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyter_gpufrac", "broker", *options],
                env=self._variables,
                stderr=log,
            )

    def put_the_clock_forward(self) -> None:
        with self._hours.open("a") as hours:
            hours.write("+")

    def new_events(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and the claim of each event since the last call."""
        query = "SELECT rowid, kind, claim FROM events WHERE rowid > ?"
        with closing(sqlite3.connect(self._state / "ledger.sqlite")) as ledger:
            for number, kind, claim in ledger.execute(query, [self._last_event]):
                self._last_event = number
                yield kind, claim

    def check_log(self) -> None:
        with self._log.open("rb") as log:
            log.seek(self._checked)
            lines = log.read().rpartition(b"\n")[0]
        self._checked += len(lines)
        if b"Traceback" in lines:
            raise Broken("the broker met a bug")

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def size_of_job_logs(self) -> int:
        return sum(log.stat().st_size for log in self._state.glob("jobs/*.log"))
