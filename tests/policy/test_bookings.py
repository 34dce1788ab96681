from dataclasses import replace
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from jupyter_gpufrac.common.units import GiB
from jupyter_gpufrac.errors import BadInput, Unavailable
from jupyter_gpufrac.policy.admission.bookings import Booking, check_time, parse_start, show, spans
from jupyter_gpufrac.policy.admission.pools import admit_to_pool, check_backing
from jupyter_gpufrac.policy.admission.quotas import parse_accounts, user_of
from jupyter_gpufrac.policy.model.share import parse_share
from jupyter_gpufrac.policy.model.state import Claim, Gpu, State

from .world import SETTINGS

PARIS = ZoneInfo("Europe/Paris")
NOW = datetime(2027, 3, 17, 12, 0, tzinfo=PARIS).timestamp()  # a Wednesday
MONDAYS = Booking("a", "class", "students", "2027-03-22T10:00:00", 7200, weekly=True)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2027-03-22 10:00", "22T10:00"),
        ("2027/3/22T9:30", "22T09:30"),
        (" Monday,  10.15", "22T10:15"),
        ("mon 2pm", "22T14:00"),
        ("Tues at 12:30 AM", "23T00:30"),
        ("wed 11:00", "24T11:00"),
        ("wed 13:00", "17T13:00"),
        ("9:00", "18T09:00"),
        ("tomorrow 13:00", "18T13:00"),
        ("now", "17T12:00"),
    ],
)
def test_a_time_is_read_as_people_write_it(typed, meant):
    assert parse_start(typed, NOW, PARIS) == f"2027-03-{meant}:00"


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "monday",
        "mon 10",
        "3/4/2027 10:00",
        "2027-02-30 10:00",
        "25:00",
        "13pm",
        "someday 10:00",
        "2027-03-22 10:00 UTC",
        "0001-01-01 00:00",
    ],
)
def test_an_unclear_time_is_refused_with_the_spelling(typed):
    with pytest.raises(BadInput, match="monday 14:00"):
        parse_start(typed, NOW, PARIS)


@pytest.mark.parametrize("typed", ["2027-03-28 02:30", "2027-10-31 02:30"])
def test_a_time_that_the_clocks_skip_or_repeat_is_refused(typed):
    with pytest.raises(BadInput, match="clocks change"):
        parse_start(typed, NOW, PARIS)


def test_a_weekly_booking_keeps_its_hour_across_summer_time_and_ends_on_its_last_day():
    assert [show(start, PARIS) for start, _ in islice(spans(MONDAYS, NOW, PARIS), 2)] == [
        "Mon 2027-03-22 10:00 CET",
        "Mon 2027-03-29 10:00 CEST",
    ]
    assert len(list(spans(replace(MONDAYS, last_day="2027-04-05"), NOW, PARIS))) == 3
    later = datetime(2029, 1, 1, 11, 59, tzinfo=PARIS).timestamp()
    assert show(next(spans(MONDAYS, later, PARIS))[0], PARIS) == "Mon 2029-01-01 10:00 CET"


@pytest.mark.parametrize(
    ("changes", "clash"),
    [
        ({"start": "2030-06-03T11:59:00", "weekly": False}, "2030-06-03 11:59"),
        ({"start": "2027-03-21T23:00:00", "seconds": 12 * 3600}, "2027-03-22 10:00"),
        ({"start": "2027-03-18T00:00:00", "seconds": 30 * 86400, "weekly": False}, "2027-03-22"),
        ({"start": "2027-03-22T12:00:00"}, None),
        ({"start": "2027-03-22T08:00:00"}, None),
        ({"pool": "other"}, None),
    ],
)
def test_bookings_of_one_pool_may_touch_but_not_overlap(changes, clash):
    other = replace(MONDAYS, id="b", **changes)
    for new, old in ((other, MONDAYS), (MONDAYS, other)):
        if clash:
            with pytest.raises(Unavailable, match=f"overlaps booking {old.id}.*{clash}"):
                check_time(new, [old], NOW, PARIS)
        else:
            assert check_time(new, [old], NOW, PARIS) is None


def node(*claims, **traits):
    gpus = Gpu("open", 100, 1), Gpu("class", 100, 1, pool="class", **traits)
    return State(SETTINGS, gpus, claims)


def goes_to(state, pool="", groups=()):
    (gpu,), group = admit_to_pool(state, parse_share("60%"), pool, groups)
    return gpu.uuid, group


def test_a_share_that_names_no_pool_is_kept_off_one_that_is_overcommitted():
    full = Claim("nb", "open", 60, 60)
    assert goes_to(node(full)) == ("class", "")
    assert goes_to(node(full, overcommit=2, by_name=True), "class") == ("class", "")
    with pytest.raises(Unavailable, match="left to guarantee"):
        goes_to(node(full, overcommit=2, by_name=True))
    with pytest.raises(BadInput, match=r"no pool 'clas'.*class, default"):
        goes_to(node(), "clas")


def test_each_group_that_has_booked_a_pool_is_admitted_as_if_it_were_alone_there():
    state = node(Claim("nb", "class", 60, 60, group="first"), booked_for=("first", "second"))
    assert goes_to(state, groups=["second"]) == ("class", "second")
    assert goes_to(state, groups=["first"]) == ("open", "")
    with pytest.raises(Unavailable, match="booked"):
        goes_to(state, "class", ["third"])


def test_an_overcommit_that_ram_cannot_back_is_told_the_most_that_it_can():
    assert check_backing([(40 * GiB, 4), (80 * GiB, 1)], 160 * GiB) is None
    with pytest.raises(BadInput, match=r"needs 320 GiB .* has 250 GiB. Set it to 3.1 or less"):
        check_backing([(40 * GiB, 4)] * 2, 250 * GiB)


def test_accounts_stand_for_users_by_name_or_by_pattern():
    accounts = parse_accounts({"jupyter-*": "*", "jupyter-long-1a2b3": "longer", "a.*": "staff"})
    names = ["jupyter-student", "jupyter-long-1a2b3", "jupyter-", "a.b", "axb"]
    assert [user_of(n, accounts) for n in names] == [
        "student",
        "longer",
        "jupyter-",
        "staff",
        "axb",
    ]
