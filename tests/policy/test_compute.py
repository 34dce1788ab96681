"""The one rule for GPU time, and who takes turns."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_gpufrac.policy.compute.rates import RIVAL_FOR, Terms, paced, rates, terms_of
from jupyter_gpufrac.policy.model.share import Compute
from jupyter_gpufrac.policy.model.state import Activity, Claim, Gpu, Phase, Process

CLOSE = 1e-9


@pytest.mark.parametrize(
    ("wanting", "expected"),
    [
        ([Terms(0.6, 0.6), Terms(0.3, 0.3)], [2 / 3, 1 / 3]),
        ([Terms(0.5, 0.5), *[Terms(0.2)] * 5], [0.5, *[0.1] * 5]),
        ([Terms(0.3, 0.3, 0.3)], [0.3]),
        ([Terms(0.5, limit=0.2), Terms(0.1), Terms(0.3)], [0.2, 0.2, 0.6]),
        ([Terms(0.1, priority=1), Terms(0.9)], [1, 0]),
        ([Terms(0.1, priority=1), Terms(0.2, 0.2), Terms(0.9)], [0.8, 0.2, 0]),
        ([Terms(0.1, limit=0.4, priority=2), Terms(0.1, priority=1), Terms(0.1)], [0.4, 0.6, 0]),
    ],
)
def test_the_rule_case_by_case(wanting, expected):
    assert rates(tuple(wanting)) == pytest.approx(expected)


@st.composite
def terms(draw):
    weight = draw(st.sampled_from([0.001, 0.05, 0.1, 0.2]))
    guarantee = draw(st.sampled_from([0, weight]))
    return Terms(
        weight, guarantee, draw(st.sampled_from([weight, 0.3, 1])), draw(st.integers(0, 2))
    )


@given(st.lists(terms(), min_size=1, max_size=5).map(tuple))
def test_the_rule_in_general(wanting):
    given_to = list(zip(wanting, rates(wanting), strict=True))
    assert sum(rates(wanting)) == pytest.approx(min(1, sum(t.limit for t in wanting)))
    assert all(t.guarantee - CLOSE <= rate <= t.limit + CLOSE for t, rate in given_to)
    for hungry, its_rate in ((t, rate) for t, rate in given_to if rate < t.limit - CLOSE):
        for fed, rate in ((t, rate) for t, rate in given_to if rate > t.guarantee + CLOSE):
            assert fed.priority >= hungry.priority
            if fed.priority == hungry.priority:
                assert rate / fed.weight <= its_rate / hungry.weight + 1e-6


def notebook(name, compute=None, last_at=0.0, phase=Phase.RUNNING):
    process = Process(1, phase, used=1, activity=Activity(last_at))
    return Claim(name, "GPU", 25, 50, processes=(process,), compute=compute or Compute())


def test_weights_and_guarantees_come_from_the_kind_of_claim():
    gpu, half = Gpu("GPU", 100, 1), Compute(0.5)
    assert terms_of(notebook("a"), gpu) == Terms(0.25)
    assert terms_of(notebook("a", half), gpu) == Terms(0.5, 0.5)
    assert terms_of(Claim("j", "GPU", 0, 80, job=True, reservation=40), gpu) == Terms(0.4)
    assert terms_of(Claim("j", "GPU", 0, 80, job=True, reservation=40, compute=half), gpu) == Terms(
        0.5
    )


def test_turns_run_only_where_compute_is_named_and_there_is_a_rival_or_a_limit():
    named = notebook("named", Compute(0.5))
    assert paced([notebook("a"), notebook("b")], 1) == set()
    assert paced([named], 1) == set()
    assert paced([notebook("strict", Compute(limit=0.5))], 1) == {"strict"}
    assert paced([named, notebook("b")], 1) == {"named", "b"}
    # One that comes back has to ask, which is how the broker learns of it.
    assert paced([named, notebook("b", last_at=-RIVAL_FOR)], 1) == {"b"}
    assert paced([named, notebook("b", phase=Phase.PARKED)], 1) == {"b"}
