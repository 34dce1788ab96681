"""What the spawn form says and selects, given a real broker's offers."""

import pytest

from hub_spawner._bars import bar_of
from hub_spawner._choices import (
    choice_from,
    choice_without_offer,
    describe_amount,
    gpus_for,
    preselected,
)
from jupyter_gpufrac.common.units import GiB, MiB, format_size
from jupyter_gpufrac.hub.profiles import parse_profiles
from jupyter_gpufrac.policy.model.share import parse_amount

pytestmark = pytest.mark.gpus("2x1GiB")

PROFILES = [
    {"slug": "everyday", "gpu_guarantee": 0.25, "gpu_limit": 0.8, "gpu_pool": "default"},
    {"slug": "cpu"},
    {"slug": "class", "gpu_guarantee": 0.25, "gpu_pool": "class"},
]
STUDENTS = ["students"]


@pytest.fixture(scope="module")
def shared_broker(module_machine):
    broker = module_machine.broker(pools={"class": {"gpus": [1], "overcommit": 2}}, idle_after=600)
    broker.client.book(pool="class", group="students", start="now", seconds=3600)
    return broker


@pytest.fixture
def broker(shared_broker):
    yield shared_broker
    for key in "abc":
        shared_broker.client.release_claim(key)


def choices(broker, groups=STUDENTS):
    everyday, cpu, lesson = parse_profiles(PROFILES)
    asked = broker.client.offers("key", [everyday.request, lesson.request], user="u", groups=groups)
    first, second = asked["offers"]
    return [
        choice_from(everyday, first, asked["gpus"], groups),
        choice_without_offer(cpu),
        choice_from(lesson, second, asked["gpus"], groups),
    ]


def bar(broker, index, groups=()):
    return bar_of(broker.client.status()["gpus"][index], groups, has_profile=True)


def test_when_the_default_is_full_another_gpu_comes_before_no_gpu(broker):
    assert preselected(choices(broker), None).slug == "everyday"
    broker.claim(1, key="a")
    assert preselected(choices(broker), None).slug == "class"
    assert preselected(choices(broker, groups=[]), None).slug == "everyday"  # as a borrower


@pytest.mark.parametrize(
    ("last", "now"), [("cpu", "cpu"), ("class", "class"), ("gone", "everyday")]
)
def test_the_last_choice_is_selected_if_it_still_exists(broker, last, now):
    assert preselected(choices(broker), last).slug == now


def test_a_share_that_is_taken_in_turns_says_so_even_when_it_is_full(broker):
    for key in "ab":
        broker.claim(1, key=key, groups=STUDENTS)
    everyday, _, lesson = choices(broker)
    assert lesson.offer["refusal"]
    assert lesson.details[0] == "Yours in turn: 251 MiB (25% of a GPU)."
    assert everyday.details == [
        "Always yours: 251 MiB (25% of a GPU).",
        "You can use up to 803 MiB (80% of a GPU) while there is room.",
    ]


def test_a_gpu_that_is_booked_for_others_is_not_drawn_as_free(broker):
    theirs, ours = bar(broker, 1), bar(broker, 1, STUDENTS)
    assert (theirs.summary, theirs.parts) == ("Booked for students", {"booked": broker.usable})
    assert ours.parts == {"free": broker.usable}


def test_a_class_pool_is_not_drawn_as_free_to_someone_with_no_profile_for_it(broker):
    gpus = [{**gpu, "booked_for": None} for gpu in broker.client.status()["gpus"]]
    (anywhere,) = parse_profiles([{"slug": "any", "gpu_guarantee": 0.25}])
    assert gpus_for(anywhere, gpus, []) == gpus[:1]
    assert bar_of(gpus[1], [], has_profile=False).parts == {"closed": broker.usable}


def test_a_booked_part_of_a_gpu_is_not_drawn_as_free(broker):
    booking = broker.client.book(size=0.5, user="visitor", start="now", seconds=3600)
    try:
        assert bar(broker, 0).parts == {"booked": broker.usable // 2, "free": broker.usable // 2}
    finally:
        broker.client.cancel_booking(booking["id"])


def test_the_bytes_that_rounding_leaves_over_are_not_offered(broker):
    for key in "abc":
        broker.claim("1/3", key=key)
    full = bar(broker, 0)
    assert 0 < full.gpu["memory_unpromised"] < 3
    assert (full.summary, list(full.parts)) == ("No room for another guarantee", ["idle"])
    assert "the most that is free is 0 MiB" in choices(broker)[0].offer["refusal"]


@pytest.mark.parametrize(
    ("amount", "usable", "says"),
    [
        (0.25, [40], "10 GiB (25% of a GPU)"),
        (0.25, [80, 40], "10 GiB to 20 GiB (25% of a GPU)"),
        ("20GiB", [16, 40, 80], "20 GiB (25% to 50% of a GPU)"),
        ("20GiB", [16], "20 GiB"),
        (2, [40], "80 GiB (2 whole GPUs)"),
        (1, [], "a whole GPU"),
    ],
)
def test_an_amount_is_shown_as_a_size_and_as_a_part_of_a_gpu(amount, usable, says):
    assert describe_amount(parse_amount(amount), [size * GiB for size in usable]) == says


@pytest.mark.parametrize(("size", "says"), [(3, "0 MiB"), (MiB // 2, "512 KiB"), (MiB, "1 MiB")])
def test_small_sizes(size, says):
    assert format_size(size) == says
