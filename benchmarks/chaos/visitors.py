"""Servers that come, borrow, grow, lapse and go, and an admin who books and reloads."""

import os
import random
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import Status
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.errors import Unavailable

from .checked import REFUSED
from .owners import Broken
from .programs import CHECKED, MAY_BE_REFUSED, MiB

VISITORS = 6
PROFILES = [{"size": size, "limit": "0.5", "release_after": 0.3} for size in ("0", "0.2", "0.4")]


@dataclass
class _Visitor:
    name: str
    variables: dict[str, str]
    program: "subprocess.Popen[bytes] | None" = None


class Visitors:
    """Together they want more than is left to guarantee, so there is always a line."""

    def __init__(
        self, client: Client, variables: dict[str, str], rng: random.Random, tally: Counter[str]
    ) -> None:
        self._client, self._variables, self._rng, self._tally = client, variables, rng, tally
        self._all = [self._start_server(f"visitor{n}") for n in range(VISITORS)]

    @property
    def any_left(self) -> bool:
        return any(visitor.program for visitor in self._all)

    def _log_of(self, visitor: _Visitor) -> Path:
        return Path(self._variables["GPUFRAC_SIM"], f"{visitor.name}.log")

    def _start_server(self, name: str) -> _Visitor:
        if self._rng.random() < 0.3:  # it starts with no GPU, and takes a share
            ticket = self._client.create_ticket(name, PROFILES, user=name)
            own = Client(self._client.path, ticket[environment.TICKET], self._client.timeout)
            own.confirm_claim(own.resize(size="0.2")["id"], os.getpid())
            variables = own.claim_environment()
        else:
            asked = self._rng.choice(PROFILES) | {"key": name, "user": name, "borrow": True}
            variables = self._client.create_claim(**asked, profiles=PROFILES)["environment"]
        return _Visitor(name, environment.extend(self._variables, variables))

    def top_up(self) -> None:
        for visitor in self._all:
            if not visitor.program and self._rng.random() < 0.1:
                numbers = self._rng.getrandbits(32), self._rng.randrange(20, 60) * MiB, 6, 1.5
                habit = ["calls_past_the_gate"] * (self._rng.random() < 0.3)
                with self._log_of(visitor).open("w") as log:
                    visitor.program = subprocess.Popen(
                        [*CHECKED, *map(str, numbers), *habit],
                        env=visitor.variables | MAY_BE_REFUSED,
                        stdout=log,
                        stderr=log,
                    )

    def check(self, status: Status) -> None:
        for gpu in status["gpus"]:
            there = (claim for claim in status["claims"] if gpu["uuid"] in claim["gpus"])
            if sum(c["guarantee"] // len(c["gpus"]) for c in there) > gpu["memory_usable"]:
                raise Broken(f"more is guaranteed than there is: {status['claims']}")
        for claim in status["claims"]:
            if claim["user"].startswith("user") and not claim["guarantee"]:
                raise Broken(f"a guarantee that may not lapse has gone: {claim}")
        for visitor in self._all:
            if visitor.program and visitor.program.poll() is not None:
                output = self._log_of(visitor).read_text()
                if visitor.program.returncode not in (0, REFUSED) or "BROKEN" in output:
                    raise Broken(
                        f"{visitor.name} ended with {visitor.program.returncode}:\n{output}"
                    )
                self._tally["visitors' programs that ended"] += 1
                visitor.program = None

    def stir(self) -> None:
        """Do one thing that changes who has a guarantee, or where."""
        visitor = self._rng.choice(self._all)
        action = self._rng.choice(["resize", "restart", "book", "interrupt"])
        self._tally[f"visitors: {action}"] += 1
        own = Client(self._client.path, visitor.variables["GPUFRAC_CLAIM"], self._client.timeout)
        with suppress(Unavailable):
            if action == "resize":
                own.resize(size=self._rng.choice(["0.2", "0.3", "0.4"]))
            elif action == "restart" and not visitor.program:
                self._all[self._all.index(visitor)] = self._start_server(visitor.name)
            elif action == "book":
                size, seconds = self._rng.choice(["0.2", "0.5"]), self._rng.uniform(0.5, 4)
                user = self._rng.choice([visitor.name, self._client.status()["jobs"][0]["user"]])
                self._client.book(user=user, size=size, start="now", seconds=1 + seconds)
            elif action == "interrupt" and visitor.program:
                own.interrupt(visitor.program.pid)
