from dataclasses import astuple

from hypothesis import given
from hypothesis import strategies as st

from jupyter_gpufrac.policy.memory.accounting import Split, holdings, split
from jupyter_gpufrac.policy.model.state import Claim, Gpu, Phase, Process


def notebook(guarantee, used, phase=Phase.RUNNING):
    return Claim("nb", "GPU", guarantee, 100, processes=(Process(1, phase, used),))


def job(size):
    return Claim("job", "GPU", 0, size, job=True, reservation=size, reserved=True)


def test_only_what_a_borrower_takes_from_guarantees_is_lent_and_owners_share_that():
    claims = [notebook(40, 35, Phase.PARKED), notebook(30, 10), job(60)]
    held = holdings(gpu := Gpu("GPU", 100, 1), claims)
    assert split(gpu, claims) == Split(used=10, lent=30, idle=30, borrowed=30, outside=0, free=0)
    assert [(holding.lent, holding.borrowed) for holding in held] == [(20, 0), (10, 0), (0, 60)]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 80)), max_size=4), st.integers(0, 100))
def test_the_parts_always_make_up_the_card(notebooks, foreign):
    parts = split(Gpu("GPU", 100, 1, foreign), [notebook(*sizes) for sizes in notebooks])
    assert (sum(astuple(parts)), min(astuple(parts)) >= 0) == (100, True)
