"""A share grows while its processes run."""

import signal

import pytest

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.errors import BadInput, Forbidden, Unavailable
from tests.support.machine import ProgramError
from tests.support.waiting import until

PROFILES = [{"size": "0.25"}, {"size": "0.5"}]
MiB = 2**20


def as_its_user(broker, claim):
    return Client(broker.client.path, claim.environment["GPUFRAC_CLAIM"])


def server(broker, size=0.25, user="student", **more):
    return broker.claim(size, key=user, user=user, profiles=PROFILES, **more)


def test_a_user_grows_to_the_largest_profile_and_an_admin_further(machine):
    broker = machine.broker()
    claim = server(broker)
    program, own = claim.program(), as_its_user(broker, claim)
    checksum = program.fill(100 * MiB)
    with pytest.raises(ProgramError, match="OUT_OF_MEMORY"):
        program("more = Array(gpu, 100 * MiB)")
    assert claim["max_guarantee"] == broker.usable // 2
    assert own.resize(size="0.5")["limit"] == broker.usable // 2
    program("more = Array(gpu, 100 * MiB)")
    with pytest.raises(Forbidden, match="that your profiles allow"):
        own.resize(size="0.75")
    assert "376 MiB" in machine.gpufrac("resize", "student", "--gpu", "0.75").stdout
    program("most = Array(gpu, 100 * MiB)")
    assert program("data.checksum()") == checksum
    broker.restart()
    own.resize(size="0.5")
    with pytest.raises(Forbidden):
        own.resize(size="0.75")


def test_a_name_must_stand_for_one_server(machine):
    broker = machine.broker()
    claims = [broker.claim(0.25, user="student") for _ in range(2)]
    with pytest.raises(BadInput, match=f"several servers.*{claims[1].id}"):
        broker.client.resize("student", size="0.5")


@pytest.mark.gpus("2x512MiB")
def test_growing_moves_the_unused_aside_or_says_that_it_needs_another_gpu(machine):
    broker = machine.broker(placement="pack")
    claim, unused, busy = server(broker), broker.claim(0.25), broker.claim(0.5)
    program, home = claim.program(), claim["gpu"]
    program.fill(MiB), busy.program().fill(MiB)
    claim.resize(size=0.5)
    assert (claim["gpu"], unused["gpu"] == home) == (home, False)
    with pytest.raises(Unavailable, match=rf"Another GPU has room.*process {program.pid}"):
        claim.resize(size=0.75)
    program.kill()

    def grows():
        try:
            return claim.resize(size=0.75)
        except Unavailable:
            return None

    assert until(grows)["gpu"] != home


def test_a_borrower_that_asks_for_a_guarantee_joins_the_line(machine):
    broker = machine.broker()
    broker.claim(1, key="full")
    claim = server(broker, 0, limit=0.25)
    assert as_its_user(broker, claim).resize(size="0.5")["place"] == 1
    broker.client.release_claim("full")
    until(lambda: claim["guarantee"] == claim["limit"] == broker.usable // 2)


def test_growing_keeps_to_quotas_which_sighup_reloads(machine):
    broker = machine.broker(group_quotas={"lab": {"total": 0.4, "together": 0.6}})
    first, _ = (server(broker, user=user, groups=["lab"]) for user in ("one", "two"))
    own = as_its_user(broker, first)
    with pytest.raises(Forbidden, match=r"above your quota of 0\.4"):
        own.resize(size="0.5")
    with pytest.raises(Forbidden, match=r"the group 'lab' to 0\.65"):
        own.resize(size="0.4")
    with pytest.raises(Forbidden, match="the group 'lab'"):
        server(broker, user="three", groups=["lab"])
    config = machine.folder / "broker.json"
    config.write_text('{"Broker": {"group_quotas": {"lab": {"totl": 1}}}}')
    broker.process.send_signal(signal.SIGHUP)
    until(lambda: "NOT RELOADED" in broker.log and "Did you mean 'total'" in broker.log)
    with pytest.raises(Forbidden):
        own.resize(size="0.5")
    config.write_text('{"Broker": {"pools": {"new": {"gpus": [0]}}}}')
    broker.process.send_signal(signal.SIGHUP)
    until(lambda: broker.client.status()["gpus"][0]["pool"] == "new")
    assert own.resize(size="0.5")["guarantee"] == broker.usable // 2


def test_the_room_that_a_user_is_offered_is_what_a_resize_gives(machine):
    broker = machine.broker()
    own = as_its_user(broker, server(broker))
    broker.claim(0.625)
    room = own.room()
    assert (room["max_guarantee"], room["max_limit"]) == (broker.usable // 2,) * 2
    assert room["available"] == pytest.approx(broker.usable * 3 / 8, abs=2)
    with pytest.raises(Unavailable):
        own.resize(size=f"{room['available'] // 1024 + 1024}KiB")
    resized = own.resize(size=f"{room['available'] / 1024:.4f}KiB")
    assert resized["guarantee"] == pytest.approx(room["available"], abs=1)


@pytest.mark.parametrize(
    ("profiles", "guarantee", "limit"),
    [(PROFILES, 0.5, 0.5), ([{"size": "0", "limit": "0.25"}], 0, 0.25)],
)
def test_a_server_with_no_gpu_is_offered_what_its_profiles_allow(
    machine, profiles, guarantee, limit
):
    broker = machine.broker()
    variables = broker.client.create_ticket("student", profiles, user="student")
    own = Client(broker.client.path, variables["GPUFRAC_TICKET"])
    room = own.room()
    assert room["max_guarantee"] == int(guarantee * broker.usable)
    assert room["max_limit"] == int(limit * broker.usable)
    assert own.resize(limit=f"{room['max_limit'] // 1024}KiB")["limit"] == room["max_limit"]
