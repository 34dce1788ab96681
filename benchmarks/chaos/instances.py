"""Servers that come and go on MIG. Their instances are lent between one program and the next."""

import random
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jupyter_gpufrac.broker.claims import leftovers
from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import NewClaim, Status
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.common.children import RESTART_GRACE
from jupyter_gpufrac.errors import Unavailable

from .owners import Broken, Outages
from .programs import CHECKED, MIG_SIZES

SERVERS = 3
# Nothing is parked on MIG, so an owner waits for a borrower to stop, and for a new instance.
MIG_BOUND = RESTART_GRACE + leftovers.GRACE + 4


@dataclass
class _Server:
    name: str
    claim: NewClaim | None = None
    program: "subprocess.Popen[bytes] | None" = None
    waiting_since: float | None = None
    rests_until: float = 0


class InstanceOwners:
    def __init__(
        self,
        client: Client,
        variables: dict[str, str],
        rng: random.Random,
        tally: Counter[str],
        outages: Outages,
    ) -> None:
        self._client, self._variables, self._rng, self._tally = client, variables, rng, tally
        self._outages = outages
        self._servers = [_Server(f"walled{n}") for n in range(SERVERS)]
        self.waits: list[float] = []

    @property
    def any_left(self) -> bool:
        return any(server.program for server in self._servers)

    def _log_of(self, server: _Server) -> Path:
        return Path(self._variables["GPUFRAC_SIM"], f"{server.name}.log")

    def _start_program(self, server: _Server, claim: NewClaim) -> None:
        assert claim["instance"]
        numbers = self._rng.getrandbits(32), MIG_SIZES[claim["instance"]["profile"]], 6, 0.5
        with self._log_of(server).open("w") as log:
            server.program = subprocess.Popen(
                [*CHECKED, *map(str, numbers)],
                env=environment.extend(self._variables, claim["environment"]),
                stdout=log,
                stderr=log,
            )
        server.waiting_since = time.monotonic()

    def _stop(self, server: _Server) -> None:
        self._client.release_claim(server.name)
        server.claim = None

    def stop_idle_servers(self) -> None:
        """Their instances can leave no place for a large job, which then waits until they go."""
        for server in self._servers:
            if server.claim and not server.program:
                self._stop(server)

    def top_up(self) -> None:
        for server in self._servers:
            if server.program or time.monotonic() < server.rests_until:
                continue
            server.rests_until = time.monotonic() + self._rng.uniform(0, 8)
            if server.claim and self._rng.random() < 0.3:
                self._stop(server)
                continue
            with suppress(Unavailable):  # other owners are in the way
                server.claim = server.claim or self._client.create_claim(
                    key=server.name, user=server.name, mig=self._rng.choice(sorted(MIG_SIZES))
                )
                self._start_program(server, server.claim)

    def _check_wait(self, server: _Server, since: float, output: str) -> None:
        waited = self._outages.without(since, time.monotonic())
        if "filled" in output:
            self.waits.append(waited)
            server.waiting_since = None
        elif waited > MIG_BOUND:
            raise Broken(f"{server.name} has waited {waited:.1f} s for its instance:\n{output}")

    def check(self, status: Status) -> None:
        for mig in (gpu["mig"] for gpu in status["gpus"] if gpu["mig"]):
            if any(instance["by_admin"] for instance in mig["instances"]):
                raise Broken(f"the broker has forgotten that it made an instance: {mig}")
        for server in self._servers:
            if not server.program:
                continue
            code, output = server.program.poll(), self._log_of(server).read_text()
            if server.waiting_since is not None:
                self._check_wait(server, server.waiting_since, output)
            if code or "BROKEN" in output:
                raise Broken(f"{server.name} ended with {code} on its instance:\n{output}")
            if code == 0:
                self._tally["owners' programs on MIG"] += 1
                server.program = None
                server.rests_until = time.monotonic() + self._rng.uniform(0, 8)
