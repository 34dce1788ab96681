"""Servers with no guarantee, the line for one, and guarantees that lapse."""

import pytest

from jupyter_gpufrac.errors import BadInput, Unavailable
from tests.support.waiting import becomes, until

MiB = 2**20


def holding(claim, size):
    program = claim.program()
    program.checksum = program.fill(size)
    return program


def is_whole(program):
    return program("data.checksum()") == program.checksum


def test_a_guarantee_of_zero_needs_a_limit(machine):
    broker = machine.broker()
    for nothing in (0, "0", "0.0", "0%", "0 GiB"):
        with pytest.raises(BadInput, match="needs a limit"):
            broker.claim(nothing)
    claim = broker.claim(0, 0.5)
    assert (claim["guarantee"], claim["awaited"], claim["limit"]) == (0, 0, broker.usable // 2)


def test_a_borrowing_server_comes_before_a_job_and_after_an_owner(machine):
    broker = machine.broker(idle_after=600)
    owner, borrower, job = broker.claim(1), broker.claim(0, 1), broker.train()
    job.working()
    program = holding(borrower, 300 * MiB)
    assert job.state == "paused"
    owners = holding(owner, 300 * MiB)
    assert borrower["state"] == "parked"
    program.begin("data.checksum()")
    until(lambda: "has no guarantee now" in borrower.notes())
    owners.kill()
    assert (program.result(), job.state) == (program.checksum, "paused")
    program.kill()
    assert job.finishes_right()


@pytest.mark.thorough
def test_two_busy_borrowers_that_do_not_fit_together_take_turns(machine):
    broker = machine.broker(idle_after=600, max_wait=1)
    programs = [holding(broker.claim(0, 1), 300 * MiB) for _ in range(2)]
    for program in programs:
        program("""
            def work():
                global steps
                cuda.cuCtxSetCurrent(gpu.context)
                while not stop:
                    gpu.spin(0.01), gpu.wait()
                    steps += 1
            steps, stop = 0, False
            threading.Thread(target=work).start()
        """)
    for _ in range(2):
        for program in programs:
            before = program("steps")
            until(lambda: program("steps") > before + 10)  # noqa: B023
    for program in programs:
        program("stop = True")
    assert all(map(is_whole, programs))


def test_those_who_start_as_borrowers_get_guarantees_in_order_through_a_restart(machine):
    broker = machine.broker()
    broker.claim(0.5, key="a"), broker.claim(0.5, key="b")
    with pytest.raises(Unavailable):
        broker.claim(0.5)
    first, second = (broker.claim(0.5, borrow=True) for _ in range(2))
    assert [(claim["guarantee"], claim["place"]) for claim in (first, second)] == [(0, 1), (0, 2)]
    assert "number 2 in line for 251 MiB" in machine.gpufrac("status").stdout
    broker.restart()
    program = holding(first, 100 * MiB)
    broker.client.release_claim("a")
    with pytest.raises(Unavailable):  # a newcomer does not get past the line
        broker.claim(0.5)
    assert (first["guarantee"], first["awaited"], second["place"]) == (broker.usable // 2, 0, 1)
    until(lambda: "your guarantee of 251 MiB is now yours" in program.stderr)
    assert "guaranteed" in [event["kind"] for event in broker.client.events()]
    assert is_whole(program)


@pytest.mark.thorough
def test_a_guarantee_lapses_only_when_it_is_needed_and_comes_back_with_its_user(machine):
    broker = machine.broker(release_after=0.5)
    away = broker.claim(1)
    program = holding(away, 300 * MiB)
    away.becomes("idle")
    broker.let_it_plan()
    assert away["guarantee"] == broker.usable
    until(lambda: not broker.client.offers("", [{"size": "1"}])["offers"][0]["refusal"])
    assert away["guarantee"] == broker.usable
    newcomer = broker.claim(1, key="new", release_after=0)
    assert (away["guarantee"], away["awaited"], away["place"]) == (0, broker.usable, None)
    newcomers = holding(newcomer, 300 * MiB)
    broker.restart(release_after=600)
    broker.let_it_plan()
    assert (away["state"], away["place"]) == ("parked", None)
    assert is_whole(program)  # it borrows from the newcomer, who is idle by now
    becomes(lambda: away["place"], 1)
    assert is_whole(newcomers)
    broker.client.release_claim("new")
    becomes(lambda: away["guarantee"], broker.usable)
    assert is_whole(program)


@pytest.mark.parametrize("why", ["off", "profile", "kept", "pinned", "working"])
@pytest.mark.thorough
def test_these_guarantees_do_not_lapse(machine, why):
    broker = machine.broker(release_after=0 if why == "off" else 1)
    claim = broker.claim(0.6, **{"release_after": 0} if why == "profile" else {})
    program = holding(claim, 100 * MiB)
    if why == "kept":
        broker.client.keep(600, claim.id)
    elif why == "pinned":
        program("check(cuda.cuMemAllocManaged(MiB, 1))")
    elif why == "working":
        program.begin("while True: gpu.spin(0.01), gpu.wait()")
    witness = broker.claim(0.4, release_after=2)
    in_line = broker.claim(0.4, borrow=True, release_after=0)
    until(lambda: in_line["guarantee"])
    assert (bool(claim["guarantee"]), witness["guarantee"]) == (True, 0)
