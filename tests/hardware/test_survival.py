"""Whether a PyTorch process survives a park in the midst of what notebooks really do."""

import pytest

from jupyter_gpufrac.errors import Unavailable

from .programs import WITH_TORCH, free_memory, start

pytestmark = [pytest.mark.any_driver, pytest.mark.gpus("1x1GiB"), *WITH_TORCH]

PROFILE = """
    from torch.profiler import ProfilerActivity, profile
    profiler = profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])
    profiler.start()
    training.step()
"""
GPU_EVENTS = "sum(event.device_type.name == 'CUDA' for event in profiler.events())"


@pytest.fixture
def claim(machine):
    return machine.broker().claim(0.5)


@pytest.fixture
def program(machine, claim):
    return start(machine, "torch", claim)


@pytest.fixture
def park_and_train(machine, claim, program, measure):
    def run(case):
        figures = measure("surviving_a_park", case)
        figures |= {"parked": False, "survived": False}
        digest, before = program("digest()"), free_memory(machine)
        try:
            figures["bytes_parked"] = claim.park()["size"]
            figures["parked"] = True
        except Unavailable as refusal:
            figures["refusal"] = str(refusal)
        figures["bytes_freed"] = free_memory(machine) - before
        assert program("digest()") == digest
        program("training.step()")
        figures["survived"] = True
        assert figures["parked"], figures["refusal"]
        assert figures["bytes_freed"] > figures["bytes_parked"] / 2
        return figures

    return run


def test_a_park_while_a_profiler_runs(program, park_and_train):
    program(PROFILE)
    figures = park_and_train("while a profiler runs")
    figures["gpu_events"] = program(f"profiler.stop(); {GPU_EVENTS}")


def test_a_park_after_a_profiler_has_run(program, park_and_train):
    program(PROFILE)
    events = program(f"profiler.stop(); {GPU_EVENTS}")
    park_and_train("after a profiler has run")["gpu_events"] = events


@pytest.mark.parametrize("pinned", [False, True], ids=["plain", "pinned"])
def test_a_park_in_the_middle_of_an_epoch_with_workers(program, park_and_train, pinned):
    program(f"""
        rows = torch.rand(640, 1024)
        batches = iter(torch.utils.data.DataLoader(
            rows, 32, num_workers=2, pin_memory={pinned}, multiprocessing_context="fork"
        ))
        first = next(batches).cuda()
    """)
    figures = park_and_train("with DataLoader workers" + " and pinned memory" * pinned)
    figures["epoch_finished"] = program("""
        on_gpu = [first, *(batch.cuda(non_blocking=True) for batch in batches)]
        torch.cat([batch.cpu() for batch in on_gpu]).equal(rows)
    """)
    assert figures["epoch_finished"]
