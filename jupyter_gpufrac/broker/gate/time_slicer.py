"""Hands out one GPU's time slices, as `policy/compute/time_slices.py` says.

A change of slice idles the GPU until the next gate has heard of it. So this runs straight from
the gates' reports and its own timer, and never waits for the planning loop or for NVML.
"""

import asyncio
import time
from collections.abc import Sequence

from ...policy.compute import rates, time_slices
from ...policy.model.state import Claim, Gpu
from ..store.records import ClaimRecord
from .link import Link

# A gate that works or waits reports five times a second, and a holder is asked if it does not. One
# that has said nothing for this long is stopped, and the others go on without it.
ASK_AFTER, UNHEARD_AFTER = 0.25, 0.55
WATCH_EVERY = 0.1


class TimeSlicer:
    """Tells the gates on one GPU when they may launch work."""

    def __init__(self) -> None:
        self._slices = time_slices.Slicing(at=time.monotonic())
        self._paced: list[tuple[ClaimRecord, rates.Terms]] = []
        self._timer: asyncio.TimerHandle | None = None

    def review(
        self, gpu: Gpu, records: Sequence[ClaimRecord], claims: Sequence[Claim], passive: bool
    ) -> None:
        """Work out who uses time slices, and on what terms."""
        paced = set() if passive else rates.paced(claims, time.monotonic())
        self._paced = [
            (record, rates.terms_of(claim, gpu))
            for record, claim in zip(records, claims, strict=True)
            if claim.id in paced
        ]
        for record in records:
            links, limit = _links(record), record.compute.limit
            for link in links.values():
                link.pace(record.id in paced, limit / len(links) if limit < 1 else 1)
        self.step()

    def step(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now, contenders = time.monotonic(), []
        links: dict[int, Link] = {}
        for record, terms in self._paced:
            own = _links(record)
            heard = {pid: link for pid, link in own.items() if now - link.heard_at < UNHEARD_AFTER}
            waiting = tuple(pid for pid, link in heard.items() if link.wants_slice)
            holding = tuple(pid for pid, link in heard.items() if link.has_slice)
            contenders.append(time_slices.Contender(record.id, terms, waiting, holding))
            links |= own
        holders = {
            time_slice.pid: links[time_slice.pid]
            for time_slice in self._slices.running
            if time_slice.pid in links
        }
        worked = {
            pid: 0 if link.has_slice else link.report.slice_worked_ns / 1e9
            for pid, link in holders.items()
        }
        self._slices, orders, rest = time_slices.step(self._slices, contenders, worked, now)
        for order in orders:
            if isinstance(order, time_slices.Begin):
                links[order.pid].begin_slice(order.depth)
            else:
                links[order.pid].recall_slice()
        for link in (link for link in holders.values() if link.has_slice):
            if now - link.heard_at >= UNHEARD_AFTER:
                link.recall_slice()  # for when it runs again
            elif now - link.heard_at >= ASK_AFTER:
                link.ask_for_report()
        if self._slices.running or any(contender.waiting for contender in contenders):
            self._timer = asyncio.get_running_loop().call_later(min(rest, WATCH_EVERY), self.step)


def _links(record: ClaimRecord) -> dict[int, Link]:
    return {process.pid: process.link for process in record.processes if process.link}
