"""Turns on a virtual clock, with a card that runs exactly one process's kernels at a time."""

import math
from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_gpufrac.policy.compute.rates import Terms, rates
from jupyter_gpufrac.policy.compute.time_slices import (
    PATIENCE,
    Begin,
    Contender,
    Slicing,
    Yield,
    rates_with_margin,
    step,
)

from .test_compute import terms

KERNELS = [0.0001, 0.005, 0.1]


@dataclass
class Worker:
    claim: str
    kernel: float
    wants_from: float = 0.0
    burst_every: float = 0.0  # one kernel at a time, this far apart; else greedy
    began: float | None = None
    depth: float = 0.0
    drains_at: float = math.inf


class Card:
    def __init__(self, claims, workers, change=0.0):
        """`change` is for how long the card is idle at the start of each turn."""
        self.claims, self.workers, self.change = claims, workers, change
        self.now, self.turns, self.busy, self.waits = 0.0, Slicing(), Counter(), []

    def _contenders(self):
        def pids(claim, test):
            return tuple(i for i, w in enumerate(self.workers) if w.claim == claim and test(w))

        return [
            Contender(
                claim,
                terms,
                pids(claim, lambda w: w.began is None and w.wants_from <= self.now),
                pids(claim, lambda w: w.began is not None),
            )
            for claim, terms in self.claims.items()
        ]

    def _obey(self, order):
        worker = self.workers[order.pid]
        if isinstance(order, Begin):
            assert all(w.began is None for w in self.workers), "two turns at once"
            worker.began, worker.depth = self.now + self.change, order.depth
            if worker.burst_every:
                self.waits.append(self.now - worker.wants_from)
                worker.drains_at = worker.began + worker.kernel
        elif not worker.burst_every:  # it finishes the kernels that it has in flight
            kernels = math.ceil((self.now - worker.began + worker.depth) / worker.kernel)
            worker.drains_at = worker.began + kernels * worker.kernel

    def run(self, seconds):
        """Each claim's part of that time."""
        self.busy.clear()
        end = self.now + seconds
        while self.now < end:
            worked = {}
            for pid, worker in enumerate(self.workers):
                if worker.drains_at <= self.now:
                    worked[pid] = worker.drains_at - worker.began
                    worker.began, worker.drains_at = None, math.inf
                    worker.wants_from = self.now + worker.burst_every
            self.turns, orders, rest = step(self.turns, self._contenders(), worked, self.now)
            for order in orders:
                self._obey(order)
            events = [time for w in self.workers for time in (w.drains_at, w.wants_from)]
            then = min(end, self.now + max(rest, 1e-4), *(t for t in events if t > self.now))
            for worker in self.workers:
                if worker.began is not None:
                    self.busy[worker.claim] += max(0, then - max(self.now, worker.began))
            self.now = then
        return [self.busy[claim] / seconds for claim in self.claims]


def greedy(all_terms, kernels, change=0.0):
    claims = {str(i): terms for i, terms in enumerate(all_terms)}
    workers = [Worker(claim, kernel) for claim, kernel in zip(claims, kernels, strict=False)]
    return Card(claims, workers, change)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("all_terms", "expected", "within"),
    [
        ([Terms(0.5), *[Terms(0.1)] * 5], [0.5, *[0.1] * 5], 0.01),
        ([Terms(0.6, 0.6), Terms(0.3, 0.3), Terms(0.1, 0.1)], [0.6, 0.3, 0.1], 0.01),
        ([Terms(0.3, 0.3, 0.3)], [0.3], 0.01),
        ([Terms(0.01, 0.01, 0.01)], [0.01], 0.002),
        ([Terms(0.1, priority=1), Terms(0.8)], [1, 0], 0.001),
    ],
    ids=["weights", "fair", "strict", "tiny", "priority"],
)
def test_greedy_claims_get_their_shares(all_terms, expected, within, kernel):
    """HAMi-core, which throttled by NVML's utilisation, ran a limit of 50% at 99%."""
    card = greedy(all_terms, [kernel] * 6)
    assert card.run(max(20, 1000 * kernel)) == pytest.approx(expected, abs=within)


@settings(max_examples=40)
@given(st.lists(st.tuples(terms(), st.sampled_from(KERNELS)), min_size=1, max_size=5))
def test_any_mix_of_terms_and_kernels_comes_to_what_the_rule_says(mix):
    all_terms, kernels = zip(*mix, strict=True)
    assert greedy(all_terms, kernels).run(40) == pytest.approx(rates(all_terms), abs=0.015)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("limit", [1, 0.5])
def test_borrowers_and_not_a_guarantee_pay_for_the_changes_of_turn(kernel, limit):
    card = greedy([Terms(0.5, 0.5, limit), *[Terms(0.1)] * 5], [kernel] * 6, change=0.003)
    assert 0.497 < card.run(max(20, 1000 * kernel))[0] < min(0.52, limit + 0.01)


@given(st.lists(terms(), min_size=1, max_size=5).map(tuple))
def test_a_margin_never_comes_out_of_another_guarantee(wanting):
    given_to = rates_with_margin(wanting)
    assert sum(given_to) <= 1 + 1e-9
    assert all(rate >= t.guarantee - 1e-9 for t, rate in zip(wanting, given_to, strict=True))


def test_margins_leave_a_borrower_half_of_the_time_that_is_not_guaranteed():
    assert rates_with_margin((Terms(0.98, 0.98), Terms(0.01))) == pytest.approx([0.99, 0.01])


def test_a_loop_that_pauses_keeps_its_lead_and_waits_only_for_the_work_in_flight():
    workers = [Worker("loop", 0.008, burst_every=0.02), Worker("job", 0.001)]
    card = Card({"loop": Terms(0.5, 0.5), "job": Terms(0.5, 0.5)}, workers)
    card.run(10)
    assert max(card.waits[10:]) < 0.012


def test_eight_processes_get_what_one_does_and_split_it():
    workers = [Worker("one", 0.005), *(Worker("eight", 0.005) for _ in range(8))]
    card = Card({"one": Terms(0.5), "eight": Terms(0.5)}, workers)
    assert card.run(20) == pytest.approx([0.5, 0.5], abs=0.01)
    assert all(card.now - worker.wants_from < 3 for worker in workers)


@pytest.mark.parametrize("rival", [Terms(0.8), Terms(0.5, 0.5)], ids=["borrower", "guaranteed"])
def test_a_priority_server_waits_only_for_the_work_in_flight(rival):
    workers = [Worker("server", 0.001, burst_every=0.023), Worker("job", 0.001)]
    card = Card({"server": Terms(0.1, priority=1), "job": rival}, workers)
    assert card.run(10)[1] > 0.95
    assert max(card.waits) < 0.005


@pytest.mark.parametrize("terms", [Terms(0.5, 0.5), Terms(0.5, 0.5, 0.5)], ids=["fair", "strict"])
def test_time_that_was_not_used_cannot_be_saved_up(terms):
    card = Card(
        {"late": terms, "early": Terms(0.5)}, [Worker("late", 0.005, 100), Worker("early", 0.005)]
    )
    assert card.run(100) == pytest.approx([0, 1])
    assert card.run(2) == pytest.approx([0.5, 0.5], abs=0.05)


def test_the_debt_of_a_claim_that_has_gone_is_nobodys_credit():
    card = greedy([Terms(0.1), Terms(0.1), Terms(0.1)], [0.4, 0.005, 0.005])
    card.workers[2].wants_from = 10
    card.run(0.45)
    del card.claims["0"]
    card.workers[0] = Worker("0", 1, math.inf)
    card.run(9.55)
    assert card.run(1) == pytest.approx([0.5, 0.5], abs=0.06)


def test_a_holder_that_does_not_yield_is_passed_and_still_charged():
    def contenders(second):
        return [Contender("a", Terms(0.5), holding=(1,)), Contender("b", Terms(0.5), **second)]

    turns, orders, _ = step(Slicing(), [Contender("a", Terms(0.5), (1,))], {}, 0)
    turns, _, rest = step(turns, contenders({"waiting": (2,)}), {}, 0)
    turns, orders, wait = step(turns, contenders({"waiting": (2,)}), {}, rest + 1e-6)
    assert (orders, wait) == ([Yield(1)], pytest.approx(PATIENCE))
    turns, (begin,), _ = step(turns, contenders({"waiting": (2,)}), {}, 1)
    assert (begin.pid, turns.accounts["a"].credit) == (2, pytest.approx(-0.5))
