"""The broker's side of its link to one gate; native/gate/link.c is the other.

A gate asks for `GET /gate/1` with its claim's secret, and with its last view in the query, for a
broker that has lost its ledger. `version=2` there says that it knows `mark`, `wary` and `insist`.
After the `101` both sides send lines.
The gate sends only reports of its whole state (see `Report`): after each batch of orders, when a
call has to wait, and five times a second while anything changes. The broker sends orders:

    view UUIDS LIMIT OTHERS CONTEXT SHARED  the claim, and what the rest of it is charged
    terms GUARANTEE PINNABLE                the claim's guarantee, and the most that it may pin
    deny TEXT                               there is no such claim
    grant SIZE / trim                       raise the grant / cut it to what is used
    pin REASON / refuse ASK TEXT            answer the call that waits
    say TEXT                                tell the user, on standard error
    pace 1 / pace 0                         launches need a time slice / do not
    limit PPM                               the part of the time to take while no broker is there
    turn MICROSECONDS / yield               launch, with about this much in flight / drain and stop
    mark NAME                               leave a mapping of this name for forked children
    wary SIZE / wary 0                      a pool waits before it tries for more / need not
    insist                                  close although a graph capture is open
    close / open                            calls wait, also while no broker is there / go on
    hold / release                          the same, but ended by the loss of the link
    parked                                  the park is over, so all the process's work has run
    interrupt                               a call that waits fails, if that is safe
    unbind 1 / unbind 0                     grant itself whatever it asks for / ask again
    lost                                    every call fails from now on
    room REACH RAM                          the most that it could use now, and its spare host RAM
    polled N                                the view is as fresh as poll N asked
    ping                                    only report

In the protocol, a time slice is called a turn, and suspending a gate's calls is called a hold.
A gate only acknowledges an order that it does not know, so orders can be added. Any other change
is a new protocol, at a new path.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tornado.iostream import IOStream, StreamClosedError

from ...common.rate_limit import Bucket
from ...common.timeouts import until
from ...policy.model.state import NEVER

# A gate answers in well under a millisecond, unless its process is stopped.
ANSWER_TIME = 0.5
REPORTS_A_SECOND, MOST_OWED = 2000, 100_000


class Report(NamedTuple):
    """One line from a gate, with its whole state."""

    orders_done: int = 0
    used: int = 0
    peak: int = 0  # of `used`, since the report before
    grant: int = 0
    ask: int = 0  # numbers the calls that had to ask
    want: int = 0
    polls: int = 0
    pinning: int = 0  # these two give the reason, or 0
    pinned: int = 0
    closed: int = 0
    waiting: int = 0  # closed, with a call at the gate or already inside the driver
    worked: int = 0  # since the report before
    wants_slice: int = 0
    slices_ended: int = 0
    slice_worked_ns: int = 0  # in the last of those


class Link:
    """The connection to one gate: what it has reported, and which orders it has obeyed."""

    def __init__(self, stream: IOStream, gate_version: int, release: str) -> None:
        self._stream = stream
        self.gate_version = gate_version
        self.release = release  # of the package that its gate came with
        self._changed = asyncio.Event()
        self._owed_since = NEVER
        self._orders = self.version = 0
        self._view = self._terms = ""
        self._others = 0
        self._closed_by = 0  # the order to close the gate, if one stands
        self._granted = (0, 0, 0)  # the last grant: its order, its size, and the want that it met
        self._answered_ask = 0
        self._pin_sent = 0
        self._paced: bool | None = None
        self._own_limit, self._recalled = 10**6, False
        self._bucket = Bucket(REPORTS_A_SECOND, REPORTS_A_SECOND)
        self.most = 2**63  # the largest grant that it can honestly report
        self._unbound, self._bound_by = False, 0  # the order that ended that
        self._slices = 0
        self._trim: int | None = None
        self._trimmed_at = NEVER
        self.trims_done = 0
        self.report, self.polling = Report(), False
        self.asked_at = self.heard_at = self.slice_wanted_at = NEVER
        # To tell the driver's own allocations from ours: see `footprints.compare`.
        self.peak = 0
        self.comparison: tuple[int, int] | None = None

    async def read(self) -> bool:
        """Take in the next report. False once the gate is gone, or has sent nonsense."""
        if pause := self._bucket.take():
            await asyncio.sleep(pause)
        elif self._bucket.taken % 16 == 0:
            await asyncio.sleep(0)  # a read from a full buffer never yields
        try:
            numbers = [int(word) for word in (await self._stream.read_until(b"\n", 512)).split()]
            if len(numbers) != len(Report._fields) or not all(0 <= n < 2**63 for n in numbers):
                raise ValueError
            if not self._is_honest(Report(*numbers)):
                raise ValueError
        except (StreamClosedError, ValueError):
            self.close()
            return False
        before, self.report, now = self.report, Report(*numbers), time.monotonic()
        self.peak = max(self.peak, self.report.peak)
        if self.has_done(self._granted[0]) or self.report.grant > self.most:
            self.most = self.report.grant
        self._owed_since = self.heard_at = now
        if self.report.ask != before.ask:
            self.asked_at = now
        if not before.wants_slice or self.report.slices_ended != before.slices_ended:
            self.slice_wanted_at = now
        if self._trim is not None and self.has_done(self._trim):
            self._trim = None
            self._trimmed_at = now
            self.trims_done += 1
        self.version += 1
        self._changed.set()
        return True

    def _is_honest(self, report: Report) -> bool:
        """Anyone can write to the socket, so a report may claim no room that it was not given."""
        first = self.heard_at == NEVER
        may_be_pinned = first or self.unbound or self.report.pinned or self._pin_sent
        return (
            report.used <= report.grant <= (2**45 if self.unbound else self.most)
            and report.orders_done <= self._orders
            and report.slices_ended <= self._slices
            and bool(may_be_pinned or not report.pinned)
        )

    def close(self) -> None:
        self._stream.close()
        self._changed.set()

    def order(self, line: str) -> int:
        if self.has_done(self._orders):
            self._owed_since = time.monotonic()
        if self._orders - self.report.orders_done >= MOST_OWED:
            self.close()  # it is stopped, or reads nothing. It links afresh when it can
        with suppress(StreamClosedError):
            self._stream.write(line.encode() + b"\n")
        self._orders += 1
        self.version += 1
        return self._orders

    def has_done(self, order: int) -> bool:
        return self.report.orders_done >= order

    @property
    def silent(self) -> bool:
        return not self.has_done(self._orders) and time.monotonic() - self._owed_since > ANSWER_TIME

    async def until(self, condition: Callable[[], object], patience: float) -> bool:
        await until(lambda: condition() or self._stream.closed(), self._changed, patience)
        return bool(condition())

    async def confirm(self, line: str = "ping") -> bool:
        self.order(line)
        return await self.caught_up()

    async def caught_up(self) -> bool:
        """Wait for the gate to have obeyed every order so far. False if it does not answer."""
        order = self._orders
        return not self.silent and await self.until(lambda: self.has_done(order), ANSWER_TIME)

    @property
    def has_view(self) -> bool:
        return bool(self._view)

    def show(self, claim: str, others: int, process: str, terms: str, exact: bool) -> None:
        """Unless `exact`, a change in `others` alone is not worth an order."""
        if terms != self._terms:  # first, since the view lets a new process go on
            self._terms = terms
            self.order(f"terms {terms}")
        if f"{claim} {process}" != self._view or (exact and others != self._others):
            self._view, self._others = f"{claim} {process}", others
            self.order(f"view {claim} {others} {process}")

    # Parks

    def close_gate(self) -> int:
        self._closed_by = self._closed_by or self.order("close")
        return self._closed_by

    def open_gate(self) -> None:
        self._closed_by = 0
        self.order("open")

    @property
    def capturing(self) -> bool:
        """Whether the gate has been told to close and is still open."""
        return bool(self._closed_by) and self.has_done(self._closed_by) and not self.report.closed

    # Until the gate has reported on an order, the broker's books hold the larger figure.

    @property
    def grant(self) -> int:
        order, size, _ = self._granted
        return self.report.grant if self.has_done(order) else max(size, self.report.grant)

    @property
    def used(self) -> int:
        order, _, want = self._granted
        return self.report.used if self.has_done(order) else max(want, self.report.used)

    @property
    def want(self) -> int:
        waits = self.report.ask != self._answered_ask and self.report.want > self.grant
        return self.report.want if waits else 0

    @property
    def pinned(self) -> int:
        return self._pin_sent or self.report.pinned

    @property
    def pinning(self) -> bool:
        return bool(self.report.pinning) and self.report.ask != self._answered_ask

    @property
    def trimmed_at(self) -> float:
        """Nobody should wait for a gate that does not answer: its grant is taken as it stands."""
        return time.monotonic() if self.silent else self._trimmed_at

    def raise_grant(self, size: int) -> None:
        self.most = max(self.most, size)
        self._granted = (self.order(f"grant {size}"), size, self.report.want)

    @property
    def unbound(self) -> bool:
        return self._unbound or not self.has_done(self._bound_by)

    def unbind(self, on: bool) -> None:
        self._unbound, self._bound_by = on, self.order(f"unbind {on:d}")

    def trim(self) -> None:
        if self._trim is None:
            self._trim = self.order("trim")

    def pin(self) -> None:
        self._answered_ask, self._pin_sent = self.report.ask, self.report.pinning
        self.order(f"pin {self._pin_sent}")

    def refuse(self, reason: str) -> None:
        self._answered_ask = self.report.ask
        self.order(f"refuse {self.report.ask} {reason}".rstrip())

    # Time slices

    @property
    def has_slice(self) -> bool:
        return self._slices > self.report.slices_ended

    @property
    def wants_slice(self) -> bool:
        return bool(self._paced) and bool(self.report.wants_slice) and not self.has_slice

    def pace(self, on: bool, own_limit: float) -> None:
        ppm = round(own_limit * 10**6)
        if ppm != self._own_limit:
            self._own_limit = ppm
            self.order(f"limit {ppm}")
        if on != self._paced:
            self._paced = on
            self.order(f"pace {on:d}")

    def begin_slice(self, depth: float) -> None:
        self._slices, self._recalled = self._slices + 1, False
        self.order(f"turn {depth * 1e6:.0f}")

    def recall_slice(self) -> None:
        if not self._recalled:
            self._recalled = True
            self.order("yield")

    def ask_for_report(self) -> None:
        if self.has_done(self._orders):
            self.order("ping")
