"""Runs beside each slurmd. The broker takes a loan back by itself, and never waits for this."""

import logging
import math
import re
import time
from collections import Counter
from typing import NoReturn

from ..clients.http import Client
from ..clients.wire import ExternalGpu
from ..errors import BrokerAway, GPUFracError
from ..policy.admission.external import to_offer
from .shares import ask_slurm, key_of

LOOK_EVERY = 0.5


def _configured(node: str) -> Counter[str]:
    """By name, or name and type."""
    said, found = ask_slurm("slurmd", "-G", "-N", node), Counter[str]()
    for name, kind, count in re.findall(r"Gres Name=(\S+) Type=(\S+) Count=(\d+)", said):
        found[name if kind == "(null)" else f"{name}:{kind}"] += int(count)
    if not found["gpuloan"]:
        raise GPUFracError(
            f"The node {node} has no gpuloan. Add it to gres.conf and slurm.conf, as "
            "docs/how-to/slurm.md shows."
        )
    return found


def _offer(gpus: list[ExternalGpu]) -> int:
    lent = sum(math.ceil(100 * gpu["lent"] / gpu["usable"] - 1e-6) for gpu in gpus)
    return to_offer(lent, [100 * gpu["lendable"] / gpu["usable"] for gpu in gpus])


class Agent:
    """Keeps Slurm's and the broker's views of one node in step."""

    def __init__(self, node: str, resync: float, log: logging.Logger) -> None:
        self._node = node
        self._resync = resync
        self._log = log
        self._broker, self._gres = Client(secret=""), _configured(node)
        self._offered: int | None = None
        self._shown, self._resync_at = "", 0.0

    def _show(self) -> str:
        return ask_slurm("sinfo", "-h", "-a", "-N", "-n", self._node, "-o", "%G")

    def _publish(self, offer: int) -> None:
        """An update replaces all the node's resources; a count above gres.conf's drains it."""
        counts = {**self._gres, "gpuloan": min(offer, self._gres["gpuloan"])}
        gres = ",".join(f"{name}:{count}" for name, count in sorted(counts.items()))
        ask_slurm("scontrol", "update", f"NodeName={self._node}", f"Gres={gres}")
        self._offered, self._shown = offer, self._show()

    def _release_ended(self, keys: list[str]) -> None:
        """The claims were listed first, so none is of a job that began after this list."""
        jobs = ask_slurm("squeue", "-h", "-a", "-w", self._node, "-o", "%A").split()
        for key in {key for key in keys if key.startswith(key_of(""))} - set(map(key_of, jobs)):
            self._log.warning("Releasing %r, whose Epilog did not reach the broker", key)
            self._broker.release_claim(key)

    def _once(self) -> None:
        try:
            node = self._broker.external_claims()
        except BrokerAway:
            if self._offered != 0:
                self._publish(0)
            raise
        if time.monotonic() >= self._resync_at:
            self._resync_at = time.monotonic() + self._resync
            self._release_ended(list(node["claims"]))
            if self._show() != self._shown:  # the controller has restarted, or been reconfigured
                self._offered = None
        offer = _offer(node["gpus"])
        if offer != self._offered:
            self._publish(offer)

    def run(self) -> NoReturn:
        trouble = ""
        while True:
            try:
                self._once()
                trouble = ""
            except GPUFracError as error:
                if str(error) != trouble:
                    trouble = str(error)
                    self._log.warning("%s", error)
            time.sleep(LOOK_EVERY)
