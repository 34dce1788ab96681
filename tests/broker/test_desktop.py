"""Memory that a desktop, or another program with no claim, holds for good."""

import pytest

from jupyter_gpufrac.broker.devices.set_aside import GONE_AFTER, Lasting
from tests.support.outside import Desktop
from tests.support.waiting import becomes, until

MiB = 2**20
DESKTOP = 100 * MiB


def set_aside(broker):
    return [gpu["memory_set_aside"] for gpu in broker.client.status()["gpus"]]


@pytest.mark.parametrize("pids", ["", pytest.param("none", marks=pytest.mark.thorough)])
def test_a_guarantee_of_the_whole_gpu_can_be_filled(machine, pids):
    Desktop(machine, DESKTOP)
    machine.environment["GPUFRAC_SIM_PIDS"] = pids
    program = machine.broker(max_wait=2).claim(1).program()
    assert program("code_of(cuda.cuMemAlloc(Gpu().memory()[0] - 2 * MiB))") == 0


def test_a_job_for_the_whole_gpu_starts_beside_a_desktop_that_came_after_the_broker(machine):
    broker = machine.broker()
    Desktop(machine, DESKTOP)
    job = broker.train(1)
    job.working()
    assert job.finishes_right()
    assert "set aside for a desktop" in machine.gpufrac("status").stdout


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("index", [0, 1])
def test_two_whole_gpus_are_lent_and_taken_back_though_one_has_a_desktop(machine, index):
    Desktop(machine, DESKTOP, index)
    broker = machine.broker()
    program = (claim := broker.claim(2)).program()
    checksum = program.fill(300 * MiB)
    job = broker.submit(2, "true")
    assert (job.wait(), claim["state"]) == (0, "parked")
    assert program("data.checksum()") == checksum


@pytest.mark.thorough
def test_a_paused_job_for_the_whole_gpu_goes_on_after_the_desktop_has_grown(machine):
    desktop, broker = Desktop(machine, 20 * MiB), machine.broker(idle_after=600)
    work = "import os; from tour_gpu import *; gpu = Gpu(); print('working as 0', flush=True)\n"
    work += "while not os.path.exists('finish'): gpu.spin(0.01), gpu.wait()\nprint('right')"
    job = broker.submit(1, "python", "-c", work)
    job.working()
    owner = broker.claim(0.5).program()
    owner.fill(50 * MiB)
    job.becomes("paused")
    desktop.hold(DESKTOP)
    owner.kill()
    job.becomes("running")
    assert job.finishes_right()


@pytest.mark.thorough
def test_shares_keep_their_size_while_a_desktop_changes_a_little(machine):
    desktop, broker = Desktop(machine, DESKTOP), machine.broker()
    usable = broker.usable
    for size in (110 * MiB, 90 * MiB):
        desktop.hold(size)
        broker.let_it_plan()
        assert broker.usable == usable


@pytest.mark.thorough
def test_shares_keep_their_size_during_a_slow_restore(machine):
    machine.program().fill(50 * MiB)
    broker = machine.broker()
    usable = broker.usable
    # Unlike the usual claim, this one does not own everything that the test has started.
    program = (claim := broker.claim(0.5, start_timeout=600)).program()
    program.fill(100 * MiB)
    claim.park()
    restore = machine.fault("in-Restore", "hang")
    program.begin("data.checksum()")
    restore.struck()
    assert broker.submit(0.03, "sleep", "3").wait() == 0
    assert broker.usable == usable


@pytest.mark.thorough
def test_the_memory_is_usable_again_when_the_desktop_has_ended(machine):
    desktop, broker = Desktop(machine, DESKTOP), machine.broker()
    assert set_aside(broker)[0] > DESKTOP
    desktop.end()
    becomes(lambda: set_aside(broker), [0])


@pytest.mark.thorough
def test_guaranteed_memory_is_set_aside_only_when_its_claim_has_ended(machine):
    broker = machine.broker()
    broker.claim(1, key="k")
    Desktop(machine, DESKTOP)
    until(lambda: "set aside" in broker.log)
    assert set_aside(broker) == [0]
    broker.client.release_claim("k")
    assert set_aside(broker)[0] > DESKTOP


@pytest.mark.thorough
def test_a_job_for_the_whole_gpu_starts_once_a_small_outsider_has_stayed(machine):
    broker = machine.broker(max_wait=2)
    machine.program().fill(50 * MiB)
    job = broker.train(1)
    job.working()
    assert job.finishes_right()


@pytest.mark.thorough
def test_shares_do_not_shrink_for_a_large_outsider(machine):
    machine.program().fill(300 * MiB)
    assert set_aside(machine.broker()) == [0]


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize(
    ("setting", "sizes"), [("200MiB", [200, 200]), (0, [0, 0]), ({0: "0", "1": "50M"}, [0, 50])]
)
def test_the_setting_overrides_what_is_measured(machine, setting, sizes):
    Desktop(machine, DESKTOP)
    assert set_aside(machine.broker(outside_memory=setting)) == [size * MiB for size in sizes]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ("0.1", "with a unit"),
        ("500", "with a unit"),
        ("'-1GiB'", "with a unit"),
        ("'1GiB'", "has only 502 MiB"),
        ("{3: '1MiB'}", "names '3'"),
    ],
)
def test_a_setting_that_cannot_be_used_stops_the_broker(machine, setting, says):
    (config := machine.folder / "config.py").write_text(f"c.Broker.outside_memory = {setting}")
    ran = machine.gpufrac("broker", f"--config={config}", "--Broker.state_dir=state")
    assert (ran.returncode > 0, says in ran.stderr) == (True, True), ran.stderr


def test_only_the_part_of_a_rise_that_lasts_is_followed():
    lasting = Lasting(rise_after=60)
    readings = [(10, 0), (90, 1), (30, 30), (90, 60), (90, 61)]
    assert [lasting.follow(*reading) for reading in readings] == [10, 10, 10, 10, 30]


def test_a_short_dip_is_not_followed():
    lasting = Lasting(rise_after=60)
    readings = [(50, 0), (0, 10), (50, 11), (0, 20), (0, 20 + GONE_AFTER)]
    assert [lasting.follow(*reading) for reading in readings] == [50, 50, 50, 50, 0]
