"""Time slices in live gates. tests/policy and the benchmarks show how exact they are."""

import os
import signal

import pytest

from jupyter_gpufrac.errors import Unavailable
from tests.support.waiting import until

pytestmark = pytest.mark.any_driver

NOT_READY = 600
LOOP = """
    def loop():
        cuda.cuCtxSetCurrent(gpu.context)
        own = check(cuda.cuStreamCreate(1))
        while not stop:
            gpu.launch("spin", 10**6, blocks=1, stream=own)
            launched.append(1)
    stop, launched = False, []
    threads = [threading.Thread(target=loop) for _ in range(3)]
    [thread.start() for thread in threads]
"""


@pytest.fixture
def broker(machine):
    return machine.broker(idle_after=600)


def looping(claim):
    program = claim.program().load("ways.py")
    program(LOOP)
    return program


def goes_on(program, launches=100):
    before = program("len(launched)")
    return until(lambda: program("len(launched)") > before + launches)


def stands_still(program, beside):
    """Until it has launched nothing while the other has launched much."""

    def still():
        before = program("len(launched)")
        return goes_on(beside) and program("len(launched)") == before

    return until(still)


def test_every_kind_of_work_waits_for_a_turn_and_nothing_else_does(broker):
    """HAMi let graph launches through."""
    claim = broker.claim(0.5)
    program = claim.program().load("ways.py")
    program("""
        data, other = Array(gpu, MiB), Array(gpu, MiB)
        executable = check(cuda.cuGraphInstantiate(capture(lambda: gpu.launch("spin", 1, stream=stream)), 0))
        spin, arguments = check(cuda.cuModuleGetFunction(gpu._module, b"gpufrac_spin")), ((1,), (ctypes.c_uint64,))
        config = cuda.CUlaunchConfig()
        config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimX = config.blockDimY = config.blockDimZ = 1
        work = {
            "kernel": lambda: gpu.spin(0),
            "extended": lambda: check(cuda.cuLaunchKernelEx(config, spin, arguments, 0)),
            "cooperative": lambda: check(cuda.cuLaunchCooperativeKernel(spin, 1, 1, 1, 1, 1, 1, 0, stream, arguments)),
            "graph": lambda: check(cuda.cuGraphLaunch(executable, stream)),
            "copy": lambda: check(cuda.cuMemcpyDtoDAsync(data.address, other.address, 8, stream)),
            "copy to the host": lambda: data[0],
            "memset": lambda: check(cuda.cuMemsetD8(data.address, 0, 8)),
            "per-thread memset": lambda: ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2_ptds(ctypes.c_uint64(data.address), 0, ctypes.c_size_t(8)),
            "allocation": lambda: plain(MiB),
        }
        def run(name):
            cuda.cuCtxSetCurrent(gpu.context)
            work[name]()
            done.append(name)
    """)
    claim.resize(compute_limit=0.001)
    program("gpu.spin(0.2); gpu.wait()")  # a debt of 200 s
    program("done = []; [threading.Thread(target=run, args=[name]).start() for name in work]")
    broker.let_it_plan()
    assert until(lambda: program("done")) == ["allocation"]
    claim.resize(compute_limit=1)
    until(lambda: program("sorted(done) == sorted(work)"))


def test_a_higher_priority_shuts_a_lower_one_out_until_it_stops(broker):
    high_claim, low_claim = broker.claim(0.3, priority=1), broker.claim(0.3)
    high, low = looping(high_claim), looping(low_claim)
    assert stands_still(low, beside=high)
    high("stop = True")
    assert goes_on(low)


def test_a_guarantee_runs_even_under_a_higher_priority(broker):
    high_claim, low_claim = broker.claim(0.3, priority=1), broker.claim(0.3, compute=0.3)
    high, low = looping(high_claim), looping(low_claim)
    for _ in range(3):
        assert goes_on(low)
        assert goes_on(high)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_others_go_on_when_the_holder_is_killed_or_stopped(broker, number):
    high_claim, low_claim = broker.claim(0.3, priority=1), broker.claim(0.3)
    high, low = looping(high_claim), looping(low_claim)
    assert stands_still(low, beside=high)
    os.kill(high.pid, number)
    assert goes_on(low)
    if number == signal.SIGSTOP:
        os.kill(high.pid, signal.SIGCONT)
        assert stands_still(low, beside=high)


def test_work_in_flight_is_bounded(broker):
    program = broker.claim(0.5, compute_limit=0.9).program().load("ways.py")
    assert (
        program("""
        gpu.spin(0.03)
        check(cuda.cuEventRecord(event := check(cuda.cuEventCreate(2)), 0))
        [gpu.spin(0.03) for _ in range(4)]
        code_of(cuda.cuEventQuery(event))
    """)
        == 0
    )


def test_one_long_kernel_does_not_hold_back_the_next_launch(broker):
    """It may be waiting for that launch."""
    program = broker.claim(0.5, compute_limit=0.9).program().load("ways.py")
    program("gpu.spin(0.1); gpu.wait()")
    program("""
        gpu.spin(4)
        check(cuda.cuEventRecord(event := check(cuda.cuEventCreate(2)), 0))
        gpu.spin(0)
    """)
    assert program("code_of(cuda.cuEventQuery(event))") == NOT_READY


@pytest.fixture
def autotuner(broker):
    """Ready to time kernels as XLA does, behind a kernel of one thread that holds the stream."""
    program = broker.claim(0.5, compute_limit=0.9).program().load("ways.py")
    program("""
        spin = check(cuda.cuModuleGetFunction(gpu._module, b"gpufrac_spin"))
        start, stop = check(cuda.cuEventCreate(0)), check(cuda.cuEventCreate(0))
        def hold_the_stream(seconds):
            arguments = ((int(seconds * 1e9),), (ctypes.c_uint64,))
            check(cuda.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0))
    """)
    # After the quick launches of its start, the gate may let many in at once. A long one ends that.
    program("gpu.wait(); gpu.spin(0.1); gpu.wait()")
    return program


def test_launches_that_are_timed_behind_a_waiting_kernel_go_in_together(autotuner):
    autotuner("""
        hold_the_stream(4)
        check(cuda.cuEventRecord(start, 0))
        [gpu.spin(0) for _ in range(10)]
        check(cuda.cuEventRecord(stop, 0))
    """)
    assert autotuner("code_of(cuda.cuEventQuery(start))") == NOT_READY


@pytest.mark.parametrize(
    "launches",
    [
        "[gpu.spin(0) for _ in range(20)]",
        "cuda.cuEventRecord(stop, 0); [gpu.spin(0) for _ in range(3)]",
    ],
    ids=["too many", "after the second event"],
)
def test_other_launches_behind_a_waiting_kernel_are_held_back(autotuner, launches):
    autotuner(f"hold_the_stream(0.3); check(cuda.cuEventRecord(start, 0)); {launches}")
    assert autotuner("code_of(cuda.cuEventQuery(start))") == 0


def test_a_capture_is_never_spoiled_and_holds_nobody_up(broker):
    """nvshare synchronised in the middle of one."""
    rival_claim, claim = broker.claim(0.3, compute=0.5), broker.claim(0.3, compute=0.5)
    rival, program = looping(rival_claim), claim.program().load("ways.py")
    program("gpu.spin(0.01); check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode(0)))")
    for _ in range(3):
        program("[gpu.launch('spin', 1000, stream=stream) for _ in range(100)]")
        assert goes_on(rival)
    program("""
        executable = check(cuda.cuGraphInstantiate(check(cuda.cuStreamEndCapture(stream)), 0))
        check(cuda.cuGraphLaunch(executable, stream)), gpu.wait()
    """)


@pytest.mark.thorough
def test_turns_and_parking_work_together(broker):
    rival_claim, claim = (
        broker.claim(0.3, compute=0.5),
        broker.claim(0.3, compute=0.3, compute_limit=0.3),
    )
    rival, program = looping(rival_claim), looping(claim)
    checksum = program.fill("64 * MiB")
    for parked in (claim, rival_claim, claim):
        parked.park()
        assert goes_on(rival)
        assert goes_on(program)
    assert program("data.checksum()") == checksum
    assert broker.log.count("Parked process") == 3


@pytest.mark.thorough
def test_work_goes_on_without_a_broker_and_the_next_one_takes_up_the_turns(broker):
    high_claim, low_claim = broker.claim(0.3, priority=1), broker.claim(0.3)
    high, low = looping(high_claim), looping(low_claim)
    assert stands_still(low, beside=high)
    broker.kill()
    assert goes_on(low)
    broker.start()
    assert stands_still(low, beside=high)


def test_with_no_compute_share_named_launches_are_not_held_back(broker):
    programs = [broker.claim(0.3).program().load("ways.py") for _ in range(2)]
    for program in programs:
        assert program("[gpu.spin(10) for _ in range(200)]; code_of(cuda.cuStreamQuery(0))") == 600


@pytest.mark.thorough
def test_compute_guarantees_cannot_add_up_to_more_than_one(machine, broker):
    for share in (0.6, 0.3, 0.1):
        broker.claim(0.2, compute=share)
    with pytest.raises(Unavailable, match=r"add up to more than 1\. Only 0 is left"):
        broker.claim(0.2, compute=0.01)
    ran = machine.gpufrac("submit", "--gpu", "0.1", "--compute", "0.5", "--guaranteed", "true")
    assert (ran.returncode, "add up to more than 1" in ran.stderr) == (1, True)
    assert machine.gpufrac("run", "--gpu", "0.1", "--compute", "0.5", "true").returncode == 0
