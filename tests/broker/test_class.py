"""Overcommitted pools and their bookings, with real gates. A card has 502 MiB usable."""

import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.waiting import becomes, until

POOLS = {"class": {"gpus": [1], "overcommit": 3}}
two_gpus = pytest.mark.gpus("2x512MiB")
WORK = """
    def work():
        while not os.path.exists(f"rest-{os.getpid()}"):
            cuda.cuCtxSetCurrent(gpu.context), gpu.spin(0.01), gpu.wait()
    threading.Thread(target=work).start()
"""


def place(claim):
    return [p["wait"] and p["wait"]["place"] for p in claim["processes"]]


def test_owners_wait_in_a_visible_line_and_are_served_in_order(machine):
    broker = machine.broker(overcommit=4, idle_after=600, max_wait=600)
    claims = [broker.claim(1) for _ in range(3)]
    programs = [claim.program() for claim in claims]
    checksums = [program.fill("300 * MiB") for program in programs]
    programs[2](WORK)
    for number, (claim, program) in enumerate(zip(claims[:2], programs, strict=False), 1):
        program.begin(WORK + "    data.checksum()")
        becomes(lambda claim=claim: place(claim), [number])
    assert "it is number 2 in line" in machine.gpufrac("status").stdout
    for last, following in ((2, 0), (0, 1)):
        (machine.folder / f"rest-{programs[last].pid}").touch()
        assert programs[following].result() == checksums[following]
    assert [claim["state"] for claim in claims] == ["parked", "active", "parked"]


@pytest.mark.thorough
def test_owners_who_never_rest_all_get_their_turns_and_their_memory(machine):
    broker = machine.broker(overcommit=3, idle_after=600, max_wait=1.5)
    programs = [broker.claim(0.5).program() for _ in range(5)]
    for program in programs:
        program.begin("gpu = Gpu(); blocks = [check(cuda.cuMemAlloc(24 * MiB)) for _ in range(10)]")
    for program in programs:
        program.result()
        program(WORK)

    def resumed():
        return {e["claim"] for e in broker.client.events() if e["kind"] == "resumed"}

    until(lambda: len(resumed()) == 5)
    assert [program.stderr for program in programs] == [""] * 5


@two_gpus
@pytest.mark.parametrize(
    ("config", "says"),
    [
        (
            {"pools": {"class": {"gpus": [1, 2]}}},
            "names GPU '2', which this broker does not manage",
        ),
        ({"pools": {"a": {"gpus": [1]}, "b": {"gpus": [1]}}}, "in the pools 'a' and 'b'"),
        pytest.param(
            {"overcommit": 100}, "TiB|GiB of host RAM", marks=pytest.mark.gpus("2x512GiB")
        ),
    ],
)
def test_a_pool_that_cannot_be_is_refused_at_start_up(machine, config, says):
    (machine.folder / "c.json").write_text(json.dumps({"Broker": config}))
    ran = machine.gpufrac("broker", "--config=c.json", "--Broker.state_dir=state")
    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert re.search(says, ran.stderr)


def reserve(machine, group, start, *more, length="2h"):
    return machine.gpufrac(
        "reserve", "class", "--group", group, "--from", start, "--for", length, *more
    )


@two_gpus
def test_a_booked_pool_is_lent_until_then_and_guaranteed_to_its_group_alone(machine):
    broker = machine.broker(pools=POOLS, time_zone="Asia/Tokyo", idle_after=600)
    day = (datetime.now(ZoneInfo("Asia/Tokyo")) + timedelta(days=2)).date()
    outsider = broker.claim(0.5, pool="class", key="k", user="researcher", groups=[])
    refused = reserve(machine, "students", f"{day} 10:00", "--weekly")
    assert "The servers of 'researcher'" in refused.stderr
    assert (refused.returncode, broker.client.bookings(), outsider["deferred"]) == (1, [], 0)
    broker.client.release_claim("k")

    assert (
        f"{day} 10:00 JST  2 h  weekly"
        in reserve(machine, "students", f"{day} 10:00", "--weekly").stdout
    )
    assert (
        "overlaps booking" in reserve(machine, "staff", f"{day + timedelta(days=21)} 11:00").stderr
    )
    broker.restart()
    (booking,) = json.loads(machine.gpufrac("reserve", "--json").stdout)
    assert datetime.fromtimestamp(booking["start"], ZoneInfo("UTC")).hour == 1
    with pytest.raises(Unavailable, match="booked"):
        broker.claim(0.5, pool="class", groups=["staff"])

    broker.client.drain("0")
    job = broker.train()
    job.working()
    student = broker.claim(0.5, groups=["students"])
    student.program().fill("200 * MiB")
    assert (student["card"]["pool"], job.state) == ("class", "paused")
    assert machine.gpufrac("reserve", "--cancel", booking["id"]).stdout == "No bookings.\n"
    assert broker.claim(0.5, pool="class", groups=["staff"])["guarantee"]


@two_gpus
@pytest.mark.thorough
def test_the_guarantees_pass_from_group_to_group_and_no_job_starts_during_a_booking(machine):
    broker = machine.broker(pools={"class": {"gpus": [0, 1]}}, idle_after=600)
    assert reserve(machine, "second", "tomorrow 23:00").returncode == 0
    second = broker.claim(1, groups=["second"])
    checksum = (program := second.program()).fill("300 * MiB")
    broker.client.drain("1")
    broker.client.book(pool="class", group="first", start="now", seconds=600)
    first = broker.claim(1, groups=["first"])
    first.program().fill("300 * MiB")
    assert (second["guarantee"], second["deferred"], second["state"]) == (
        0,
        broker.usable,
        "parked",
    )

    job = broker.submit(0.1, "true")
    broker.client.move("park", first.id)
    assert (program("data.checksum()"), job.state) == (checksum, "queued")
    broker.client.cancel_booking(broker.client.bookings()[0]["id"])
    assert (second["guarantee"], first["guarantee"], job.wait()) == (broker.usable, 0, 0)


def test_a_booking_ends_by_itself_and_a_mistake_in_one_changes_nothing(machine):
    broker = machine.broker(pools={"class": {"gpus": [0]}})
    for words, says in [
        (("class", "--group", "g"), "needs --for"),
        (("lab", "--group", "g", "--from", "now", "--for", "1h"), "no pool 'lab'"),
        (("class", "--group", "g", "--from", "now", "--for", "8d", "--weekly"), "a week at most"),
        (("class", "--group", "g", "--from", "today 0:00", "--for", "0.001s"), "in the past"),
    ]:
        ran = machine.gpufrac("reserve", *words)
        assert (ran.returncode, says in ran.stderr, broker.client.bookings()) == (2, True, [])
    broker.client.book(pool="class", group="g", start="now", seconds=2)
    assert broker.submit(0.1, "true").wait() == 0
    assert broker.client.status()["gpus"][0]["booked_for"] is None
