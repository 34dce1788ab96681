from dataclasses import replace

import pytest

from jupyter_gpufrac.common.units import GiB, MiB
from jupyter_gpufrac.errors import BadInput, Unavailable
from jupyter_gpufrac.policy.admission.guarantees import admit
from jupyter_gpufrac.policy.model.share import parse_amount, parse_share
from jupyter_gpufrac.policy.model.state import Claim, Gpu, State

from .world import SETTINGS

SMALL, LARGE = Gpu("small", 16 * GiB, 500 * MiB), Gpu("large", 40 * GiB, 500 * MiB)


def node(*gpus, **promised):
    claims = (Claim(uuid, uuid, size, size) for uuid, size in promised.items())
    return State(SETTINGS, gpus, tuple(claims))


@pytest.mark.parametrize(
    "written", [0.25, "0.25", ".25", "25%", " 25 %", "1/4", "10G", "10 GiB", "10gb", "10240Mi"]
)
def test_amounts_are_read_as_people_type_them(written):
    assert parse_amount(written).of(40 * GiB) == 10 * GiB


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("25", "25% for a percentage, or 25GiB"),
        (8192, "8192MiB"),
        ("0,25", r"Write 0\.25\.$"),
        ("1,024M", "Write 1.024M or 1024M"),
        ("150%", "more than one GPU"),
        ("0", "no memory"),
        *(
            (text, "not an amount")
            for text in ["nan", "inf", "-0.5", "", "half", "1/0", True, "9" * 9999]
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_amounts_are_refused_with_the_right_spelling(written, says):
    with pytest.raises(BadInput, match=says):
        parse_amount(written)


@pytest.mark.parametrize(
    ("size", "limit", "says"),
    [
        ("0.5", "0.25", "above its limit"),
        ("20GiB", "0.25", "above its limit"),
        ("41GiB", None, "more than the largest GPU"),
        ("400MiB", None, "CUDA context takes 500 MiB"),
    ],
)
def test_a_share_that_no_gpu_could_hold_is_bad_input(size, limit, says):
    with pytest.raises(BadInput, match=says):
        admit(node(SMALL, LARGE), parse_share(size, limit))


def test_tenths_add_up_to_a_whole_gpu():
    odd = Gpu("odd", 10 * GiB + 7, MiB)
    tenth = parse_amount(0.1).of(odd.usable)
    assert admit(node(odd, odd=9 * tenth), parse_share(0.1)) == odd
    with pytest.raises(Unavailable):
        admit(node(odd, odd=10 * tenth), parse_share(0.1))


def test_the_tightest_fit_is_chosen_unless_outsiders_fill_it():
    assert admit(node(LARGE, SMALL), parse_share("10GiB")) == SMALL
    assert admit(node(LARGE, SMALL, large=29 * GiB), parse_share("10GiB")) == LARGE
    assert admit(node(LARGE, replace(SMALL, foreign=8 * GiB)), parse_share("10GiB")) == LARGE


def test_a_full_node_says_what_is_free():
    with pytest.raises(Unavailable, match=r"10 GiB \(25% of a GPU\). Choose a smaller"):
        admit(node(SMALL, LARGE, small=16 * GiB, large=30 * GiB), parse_share(0.5))
