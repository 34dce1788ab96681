"""Careless programs that go far above a small guarantee."""

import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import NewClaim, Status
from jupyter_gpufrac.common import environment

from .cgroups import Cgroups
from .checked import HABITS, REFUSED
from .owners import Broken
from .programs import KILLED, MAY_BE_REFUSED, MUST_BE_REFUSED, MiB, command_for

ONLY_CUINIT = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


class Bursters:
    def __init__(
        self,
        client: Client,
        variables: dict[str, str],
        rng: random.Random,
        tally: Counter[str],
        cgroups: Cgroups | None,
        count: int,
    ) -> None:
        self._cgroups = cgroups
        self._variables, self._rng, self._tally = variables, rng, tally
        self._claims = [client.create_claim(size="0.05", limit="0.8") for _ in range(count)]
        self._running: dict[str, tuple[subprocess.Popen[bytes], str]] = {}  # by claim

    @property
    def any_left(self) -> bool:
        return bool(self._running)

    def _log_of(self, claim: str) -> Path:
        return Path(self._variables["GPUFRAC_SIM"], f"{claim}.log")

    def _burst(self, claim: NewClaim) -> None:
        habit = self._rng.choice(["", *(h for h in HABITS if h != "uses_managed_memory")])
        variables = environment.extend(self._variables, claim["environment"]) | MAY_BE_REFUSED
        size = self._rng.randrange(60, 150) * MiB
        command = command_for(self._rng, size, habit)
        if self._cgroups and self._rng.random() < 0.1:
            command = self._cgroups.too_small(size).around(command_for(self._rng, size, ""))
            variables |= MUST_BE_REFUSED
            self._tally["bursters in a cgroup too small to park them"] += 1
        with self._log_of(claim["id"]).open("w") as output:
            process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        self._running[claim["id"]] = process, habit

    def top_up(self, status: Status) -> None:
        empty = {claim["id"] for claim in status["claims"] if not claim["processes"]}
        for claim in self._claims:
            if claim["id"] in empty - self._running.keys() and self._rng.random() < 0.1:
                self._burst(claim)

    def start_short_programs(self) -> None:
        variables = environment.extend(
            self._variables, self._rng.choice(self._claims)["environment"]
        )
        loop = 'for n in $(seq 20); do "$0" -I -S -c "$1"; done 2>/dev/null &'
        subprocess.run(["sh", "-c", loop, sys.executable, ONLY_CUINIT], env=variables, check=True)

    def check(self, status: Status) -> None:
        for claim, (process, habit) in list(self._running.items()):
            if process.poll() is None:
                continue
            del self._running[claim]
            output = self._log_of(claim).read_text()
            if process.returncode not in (0, REFUSED, *KILLED) or "BROKEN" in output:
                code = process.returncode
                raise Broken(f"a burster that {habit} ended with {code}:\n{output[-3000:]}")
            was_refused = process.returncode == REFUSED
            self._tally["bursters that were refused" if was_refused else "bursters that ran"] += 1
