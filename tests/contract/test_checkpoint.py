"""What the broker relies on of the process checkpoint API. `--real-gpu` runs these on hardware."""

import pytest

from tests.support.waiting import becomes, until

pytestmark = pytest.mark.any_driver

RUNNING, LOCKED, CHECKPOINTED = 0, 1, 2
OUT_OF_MEMORY, NOT_INITIALIZED, OPERATING_SYSTEM, ILLEGAL_STATE, NOT_READY = 2, 3, 304, 401, 600


@pytest.fixture
def target(machine):
    program = machine.program()
    program.checksum = program.fill("64 * MiB")
    return program


@pytest.fixture
def ask(machine, target):
    caller = machine.program()
    caller("check(cuda.cuInit(0))")
    return lambda *verbs, timeout_ms=0: [
        caller(f"checkpoint({verb!r}, {target.pid}, {timeout_ms})") for verb in verbs
    ]


def test_a_round_trip_passes_through_each_state_and_keeps_the_bytes(target, ask):
    for verb, state in [
        ("Lock", LOCKED),
        ("Checkpoint", CHECKPOINTED),
        ("Restore", LOCKED),
        ("Unlock", RUNNING),
    ]:
        assert ask(verb, "GetState") == [0, state]
    assert target("data.checksum()") == target.checksum


def test_a_checkpoint_frees_all_that_the_process_held_and_a_restore_takes_no_more(
    machine, target, ask
):
    held, used = machine.on_card()[target.pid], machine.observer("card_memory().used")
    assert ask("Lock", "Checkpoint") == [0, 0]
    assert target.pid not in machine.on_card()
    assert machine.observer("card_memory().used") <= used - held
    assert ask("Restore", "Unlock") == [0, 0]
    assert 64 * 2**20 < machine.on_card()[target.pid] <= held


def test_a_call_in_the_wrong_state_is_refused_and_does_no_harm(target, ask):
    assert ask("Checkpoint", "Restore", "Unlock") == [ILLEGAL_STATE] * 3
    assert ask("Lock", "Lock", "Restore") == [0, ILLEGAL_STATE, ILLEGAL_STATE]
    assert ask("Checkpoint", "Lock", "Checkpoint", "Unlock") == [0, *[ILLEGAL_STATE] * 3]
    assert ask("Restore", "Unlock") == [0, 0]
    assert target("data.checksum()") == target.checksum


def test_cuda_calls_of_a_locked_process_block_while_its_other_threads_go_on(target, ask):
    assert ask("Lock", "Checkpoint") == [0, 0]
    target("""
        def use():
            cuda.cuCtxSetCurrent(gpu.context)
            results.append(data.checksum())
        results, thread = [], threading.Thread(target=use)
        thread.start()
    """)
    assert ask("Restore") == [0]
    assert target("results") == []
    assert ask("Unlock") == [0]
    assert target("thread.join(); results") == [target.checksum]


def test_lock_waits_for_submitted_work(target, ask):
    target("gpu.spin(0.5)")
    assert ask("Lock", "Unlock") == [0, 0]
    assert target("code_of(cuda.cuStreamQuery(0))") == 0


def test_a_lock_that_times_out_leaves_the_process_running(target, ask):
    target("gpu.spin(30)")
    assert ask("Lock", "GetState", timeout_ms=50) == [NOT_READY, RUNNING]
    assert target("code_of(cuda.cuStreamQuery(0))") == NOT_READY


def test_a_pid_without_cuda_and_a_dead_pid_give_different_errors(machine):
    plain, caller = machine.program(), machine.program()
    assert caller(f"checkpoint('Lock', {plain.pid})") == NOT_INITIALIZED
    plain.kill()
    assert caller(f"checkpoint('Lock', {plain.pid})") == OPERATING_SYSTEM


def test_a_restore_into_too_little_memory_is_fatal(machine, target, ask):
    assert ask("Lock", "Checkpoint") == [0, 0]
    hog = machine.program()
    hog("gpu = Gpu(); check(cuda.cuMemAlloc(gpu.memory()[0] - 32 * MiB))")
    assert ask("Restore") == [OUT_OF_MEMORY]
    hog.kill()
    until(lambda: hog.pid not in machine.on_card())
    assert ask("Restore", "Unlock", "GetState") == [OPERATING_SYSTEM, ILLEGAL_STATE, CHECKPOINTED]


@pytest.mark.parametrize("call", ["cuMemAllocManaged(MiB, 1)", "cuIpcGetMemHandle(data.address)"])
def test_managed_or_exported_memory_cannot_be_checkpointed(target, ask, call):
    target(f"check(cuda.{call})")
    assert any(ask("Lock", "Checkpoint", timeout_ms=5000))


def test_a_process_can_be_killed_while_checkpointed(machine, target, ask):
    assert ask("Lock", "Checkpoint") == [0, 0]
    target.kill()
    becomes(lambda: ask("Restore"), [OPERATING_SYSTEM])
