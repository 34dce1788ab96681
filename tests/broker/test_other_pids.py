"""Where NVML does not list processes by the broker's pids, as in a container or under gVisor."""

import pytest

from tests.support.outside import OTHER_PIDS
from tests.support.waiting import becomes, until

MiB = 2**20
# The driver takes a page of 2 MiB for each of these sizes, and the gate counts a few KiB.
BEHIND_THE_GATE = "[check(cuda.cuMemAlloc(512 << shift)) for shift in range(10)]"

each_kind = pytest.mark.parametrize(
    "pids", [pytest.param(p, marks=[pytest.mark.thorough] * (p != "none")) for p in OTHER_PIDS]
)


def start_broker(machine, pids, **settings):
    machine.observer("0")  # started first, so that it sees the true pids
    machine.environment["GPUFRAC_SIM_PIDS"] = pids
    return machine.broker(**settings)


def notebook(machine, claim, size):
    """A program with memory that its gate does not count, its checksum, and its true footprint."""
    program = claim.program()
    checksum = program.fill(size)
    program(BEHIND_THE_GATE)
    return program, checksum, machine.on_card()[program.pid]


def leave_free(machine, outsider, size):
    outsider("Gpu()")
    outsider(f"check(cuda.cuMemAlloc({machine.observer('card_memory().free') - size}))")


@pytest.mark.thorough
@each_kind
def test_a_park_measures_the_whole_footprint(machine, pids):
    claim = start_broker(machine, pids).claim(0.5)
    _, _, footprint = notebook(machine, claim, 100 * MiB)
    claim.park()
    assert claim["parked"] == footprint


@each_kind
def test_a_process_is_not_restored_into_room_for_only_what_its_gate_counted(machine, pids):
    broker, outsider = start_broker(machine, pids), machine.program()
    program, checksum, footprint = notebook(machine, claim := broker.claim(0.5), 100 * MiB)
    claim.park()
    leave_free(machine, outsider, footprint - 4 * MiB)
    program.begin("data.checksum()")
    assert broker.submit(0.02, "true").wait() == 0
    assert (program.answered(), claim["state"]) == (False, "parked")
    outsider.kill()
    assert program.result() == checksum


@pytest.mark.thorough
@pytest.mark.parametrize("change", ["allocates", "frees"])
def test_what_a_neighbour_does_during_a_park_is_not_measured(machine, threads, change):
    broker = start_broker(machine, "none", idle_after=600)
    neighbour = broker.claim(0.4).program()
    neighbour("gpu = Gpu(); Array(gpu, 60 * MiB).free(); data = Array(gpu, 30 * MiB)")
    _, _, footprint = notebook(machine, claim := broker.claim(0.5), 100 * MiB)
    checkpoint = machine.fault("cuCheckpointProcessCheckpoint", "hang")
    parking = threads.submit(claim.park)
    checkpoint.struck()
    neighbour.begin("data.free()" if change == "frees" else "Array(gpu, 10 * MiB).length")
    broker.let_it_plan()
    checkpoint.lift()
    parking.result(), neighbour.result()
    assert claim["parked"] == footprint


@pytest.mark.thorough
def test_an_outsider_that_allocates_during_a_park_does_not_shrink_the_footprint(machine, threads):
    broker, outsider = start_broker(machine, "none"), machine.program()
    _, _, footprint = notebook(machine, claim := broker.claim(0.5), 100 * MiB)
    checkpoint = machine.fault("cuCheckpointProcessCheckpoint", "hang")
    parking = threads.submit(claim.park)
    checkpoint.struck()
    outsider("Gpu(); check(cuda.cuMemAlloc(40 * MiB))")
    checkpoint.lift()
    parking.result()
    assert claim["parked"] == footprint


@pytest.mark.thorough
def test_a_broker_that_dies_during_a_park_leaves_a_footprint_that_is_large_enough(machine, threads):
    broker = start_broker(machine, "none")
    program, checksum, footprint = notebook(machine, claim := broker.claim(0.5), 100 * MiB)
    checkpoint = machine.fault("in-Checkpoint", "hang")
    threads.submit(claim.park)
    checkpoint.struck()
    broker.kill(), checkpoint.lift(), broker.start()
    claim.becomes("parked")
    assert claim["parked"] >= footprint
    assert program("data.checksum()") == checksum


@pytest.mark.thorough
@each_kind
def test_a_whole_gpu_is_lent_and_taken_back_though_both_sides_hold_uncounted_memory(machine, pids):
    broker = start_broker(machine, pids)
    claim = broker.claim(1)
    program, checksum, _ = notebook(machine, claim, broker.usable - 40 * MiB)
    work = f"""
import os, time
from tour_gpu import *
gpu = Gpu()
{BEHIND_THE_GATE}
[check(cuda.cuMemAlloc(3 * 512 << shift)) for shift in range(9)]
data = Array(gpu, 100 * 2**20)
print("working as", os.getpid(), flush=True)
while not os.path.exists("finish"):
    gpu.spin(0.01), gpu.wait()
print("right")
"""
    job = broker.submit(1, "python", "-c", work)
    job.working()
    assert claim["state"] == "parked"
    assert program("data.checksum()") == checksum
    assert job.finishes_right()


@pytest.mark.thorough
@each_kind
def test_our_own_processes_are_neither_strays_nor_counted_twice(machine, pids):
    broker = start_broker(machine, pids, idle_after=600)
    broker.claim(0.5).program().fill(200 * MiB)
    job = broker.train(0.5)
    job.working()
    until(lambda: broker.client.status()["gpus"][0]["memory_split"]["outside"] == 0)
    assert job.finishes_right()
    assert (broker.client.status()["strays"], "has no GPU share" in broker.log) == ([], False)


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
def test_two_whole_gpus_are_lent_and_taken_back(machine):
    broker = start_broker(machine, "none")
    program = (claim := broker.claim(2)).program()
    checksum = program.fill(300 * MiB)
    program(BEHIND_THE_GATE)
    job = broker.train(1)
    job.working()
    until(lambda: claim["state"] == "parked")
    assert program("data.checksum()") == checksum
    assert job.finishes_right()


@pytest.mark.thorough
@pytest.mark.gpus("2x512MiB")
@pytest.mark.parametrize("restarted", [False, True])
def test_an_unrelated_process_with_the_listed_pid_is_not_stopped(machine, restarted):
    """It uses CUDA on a GPU that the broker does not manage, and started after the broker."""
    machine.settings = ["--Broker.gpus=0"]
    broker = start_broker(machine, "none", stop_strays=True)
    broker.claim(0.5, key="k")
    unrelated = machine.program({"CUDA_VISIBLE_DEVICES": "1"})
    checksum = unrelated.fill(MiB)
    if not restarted:  # with a claim on the GPU, a new broker runs no trial
        broker.client.release_claim("k")
    machine.environment["GPUFRAC_SIM_PIDS"] = str(unrelated.pid)
    broker.restart()
    broker.claim(0.25).program().fill(MiB)
    assert broker.submit(0.03, "sleep", "3").wait() == 0  # longer than the watchdog takes
    assert unrelated("data.checksum()") == checksum
    assert broker.client.status()["strays"] == []


@pytest.mark.thorough
def test_a_neighbours_memory_is_not_charged_to_the_process_that_has_its_listed_pid(machine):
    broker = start_broker(machine, "none", idle_after=600)
    large, small = broker.claim(0.5).program(), (claim := broker.claim(0.1)).program()
    machine.environment["GPUFRAC_SIM_PIDS"] = f"+{small.pid - large.pid}"
    broker.restart()
    large.fill(200 * MiB), small.fill(MiB)
    broker.let_it_plan()
    assert small("code_of(cuda.cuMemAlloc(30 * MiB))") == 0
    assert claim["used"] < 50 * MiB


@pytest.mark.thorough
def test_a_parked_process_comes_back_after_the_ledger_is_lost(machine):
    broker = start_broker(machine, "none")
    running, parked = broker.claim(0.25).program(), (claim := broker.claim(0.25)).program()
    checksums = running.fill(50 * MiB), parked.fill(50 * MiB)
    claim.park()
    broker.kill()
    for file in broker.state_dir.glob("ledger.*"):
        file.unlink()
    broker.start()
    becomes(lambda: len(broker.claims()), 2)
    assert (running("data.checksum()"), parked("data.checksum()")) == checksums


@pytest.mark.thorough
def test_an_observing_broker_blames_no_local_user_for_a_pid_that_is_not_theirs(machine):
    bystander = machine.program()
    machine.program().fill(50 * MiB)
    broker = start_broker(machine, str(bystander.pid), mode="observe")
    becomes(lambda: [s["user"] for s in broker.client.status()["strays"]], ["(unknown)"])


@pytest.mark.thorough
@pytest.mark.parametrize(("idle", "size"), [(True, 20 * MiB), (False, 150 * MiB)])
def test_an_outsider_is_not_charged_to_an_idle_process_nor_a_large_one_to_any(machine, idle, size):
    broker = start_broker(machine, "none", idle_after=600)
    program = (claim := broker.claim(0.5)).program()
    program.fill(2 * MiB)
    used = claim["used"]
    if idle:
        assert broker.submit(0.03, "sleep", "6").wait() == 0  # for a few rounds of the broker
    else:
        program.begin("while True: gpu.spin(0.01), gpu.wait()")
    machine.program().fill(size)
    assert broker.submit(0.03, "sleep", "3").wait() == 0
    assert claim["used"] == used


@pytest.mark.thorough
def test_a_broker_that_could_run_no_trial_finds_out_from_its_own_processes(machine):
    broker = start_broker(machine, "+100000")
    _, _, footprint = notebook(machine, claim := broker.claim(0.5), 100 * MiB)
    broker.restart()
    until(lambda: "--pid=host" in broker.log)
    claim.park()
    assert claim["parked"] == footprint


@pytest.mark.parametrize("pids", ["", "+100000"])
def test_the_broker_says_at_start_up_if_the_pids_differ(machine, pids):
    assert ("--pid=host" in start_broker(machine, pids).log) == bool(pids)
