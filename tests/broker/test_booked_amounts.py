"""Bookings of an amount, for one user or one group."""

import getpass

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.waiting import becomes, until

pytestmark = pytest.mark.gpus("2x512MiB")
ME = getpass.getuser()


def reserve(machine, *words, user="teacher"):
    return machine.gpufrac("reserve", "--user", user, "--for", "3d", *words)


@pytest.mark.thorough
def test_what_is_booked_is_kept_for_its_user_and_lent_meanwhile(machine):
    broker = machine.broker()
    assert "teacher" in reserve(machine, "--gpu", "2").stdout
    broker.restart()
    with pytest.raises(Unavailable):
        broker.claim(0.25, user="student")
    job = broker.train()
    job.working()
    for _ in range(2):  # also between two runs
        assert broker.client.offers("", [], user="teacher")["booked"] == "2"
        claim = broker.claim(2, user="teacher", key="k", booked=True)
        program = claim.program()
        program.fill(400 * 2**20)
        assert job.state == "paused"
        program.kill()
        broker.client.release_claim("k")
        job.becomes("running")
        until(lambda: not broker.claims())
    assert broker.client.offers("", [], user="student")["booked"] is None
    assert job.finishes_right()


@pytest.mark.gpus("1x512MiB")
@pytest.mark.thorough
def test_its_users_job_pauses_other_borrowers_and_borrows_again_once_it_ends(machine):
    broker = machine.broker()
    others = broker.train()
    others.working()
    booking = broker.client.book(user=ME, size=1, start="now", seconds=600)
    own = broker.train()
    own.working()
    assert (others.state, bool(broker.client.claim(own.id)["guarantee"])) == ("paused", True)
    broker.client.cancel_booking(booking["id"])
    becomes(lambda: broker.client.claim(own.id)["guarantee"], 0)
    broker.claim(1).program().fill(400 * 2**20)
    assert own.state == "paused"
    assert own.finishes_right()
    assert others.finishes_right()


@pytest.mark.gpus("1x512MiB")
@pytest.mark.thorough
def test_without_the_gate_its_users_job_starts_only_once_its_memory_is_free(machine):
    broker = machine.broker(use_gate=False, park_ungated=True)
    others = broker.train()
    others.working()
    broker.client.book(user=ME, size=1, start="now", seconds=600)
    slow_park = machine.fault("in-Checkpoint", "hang")
    own = broker.train()
    slow_park.struck()
    assert own.state == "queued"
    until(lambda: "Room is being made" in (broker.client.job(own.id)["reason"] or ""))
    slow_park.lift()
    own.working()
    assert (others.state, broker.log.count("Parked process")) == ("paused", 1)
    assert own.finishes_right()
    assert others.finishes_right()


@pytest.mark.gpus("1x512MiB")
def test_a_restartable_job_that_outlasts_its_booking_is_stopped_if_it_cannot_be_parked(machine):
    broker = machine.broker(max_wait=3)
    booking = broker.client.book(user=ME, size=1, start="now", seconds=600)
    job = broker.train(options=["--restartable"])
    job.working()
    broker.client.cancel_booking(booking["id"])
    becomes(lambda: broker.client.claim(job.id)["guarantee"], 0)
    machine.fault("cuCheckpointProcessLock", "error 999")
    broker.claim(1).program().fill(400 * 2**20)
    assert broker.client.job(job.id)["restarts"] == 1


def test_a_refusal_names_the_servers_in_the_way_and_can_make_them_borrowers(machine):
    broker = machine.broker()
    busy, unused = broker.claim(0.5, user="busy"), broker.claim(0.5, user="unused")
    program = busy.program()
    checksum = program.fill(100 * 2**20)
    assert reserve(machine, "--gpu", "1").returncode == 0
    assert (bool(busy["guarantee"]), bool(unused["guarantee"])) == (True, True)
    refused = reserve(machine, "--gpu", "0.5", user="visitor")
    assert refused.returncode
    assert "servers of 'unused'" in refused.stderr
    assert "--make-borrowers" in refused.stderr
    assert reserve(machine, "--gpu", "1", "--make-borrowers", user="visitor").returncode == 0
    assert (busy["guarantee"], unused["guarantee"], program("data.checksum()")) == (0, 0, checksum)
    assert "other bookings at that time" in reserve(machine, "--gpu", "0.1").stderr


def test_a_booking_ends_by_itself_and_its_server_loses_nothing(machine):
    broker = machine.broker()
    broker.client.book(user="teacher", size="2", start="now", seconds=6)
    claim = broker.claim(1, user="teacher", booked=True)
    program = claim.program()
    checksum = program.fill(100 * 2**20)
    becomes(lambda: claim["guarantee"], 0)
    assert broker.client.bookings() == []
    broker.claim(1, user="student")
    assert (program("data.checksum()"), claim["guarantee"]) == (checksum, 0)


@pytest.mark.gpus("1x512MiB")
def test_bookings_at_different_times_share_a_gpu_and_pass_it_on(machine):
    broker = machine.broker()
    first = broker.client.book(user="first", size=1, start="now", seconds=600)
    broker.client.book(group="next", size=1, start="tomorrow 23:00", seconds=600)
    claim = broker.claim(0.5, user="first")
    with pytest.raises(Unavailable):
        broker.claim(0.5, user="second", groups=["next"])
    broker.client.cancel_booking(first["id"])
    assert broker.claim(1, user="second", groups=["next"])["guarantee"] == broker.usable
    assert (claim["guarantee"], claim["place"]) == (0, 1)


def test_a_pool_can_be_booked_for_a_user_or_cleared_for_a_group(machine):
    broker = machine.broker(pools={"a": {"gpus": [0]}, "b": {"gpus": [1]}})
    assert reserve(machine, "a").returncode == 0
    with pytest.raises(Unavailable):
        broker.claim(0.25, user="student", pool="a")
    claim = broker.claim(0.25, user="student", pool="b")
    words = ("reserve", "b", "--group", "class", "--for", "2h")
    assert "servers of 'student'" in machine.gpufrac(*words).stderr
    assert machine.gpufrac(*words, "--make-borrowers").returncode == 0
    claim.program().fill(2**20)
    assert claim["guarantee"] == 0


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--gpu", "3"], "at most 2"),
        (["--gpu", "lots"], "not an amount"),
        (["--gpu", "1", "--group", "g"], "a group or a user"),
        ([], "needs a POOL or --gpu"),
    ],
)
def test_a_booking_that_makes_no_sense_is_refused(module_machine, idle_broker, words, says):
    assert says in reserve(module_machine, *words).stderr
    assert idle_broker.client.bookings() == []


@pytest.fixture(scope="module")
def idle_broker(module_machine):
    return module_machine.broker()
