"""The speed of a PyTorch training loop without gpufrac, behind the gate and under compute shares.

Speeds are only recorded, since they depend on the machine. Each loop must go on training.
"""

import time
from statistics import median

import pytest

from jupyter_gpufrac.common.units import GiB

from .programs import WITH_TORCH

pytestmark = [pytest.mark.any_driver, pytest.mark.gpus("1x2GiB"), *WITH_TORCH]

MEMORY = 0.15  # for each of up to six loops
ROUNDS, ROUND_SECONDS, SHARING_SECONDS = 3, 1.5, 10


@pytest.fixture(params=["small", "large"])
def model(request, machine):
    """A small model is limited by launches, and a large one by the GPU."""
    if request.param == "small":
        return {"width": 128, "batch": 64}
    return (
        {"width": 2048, "batch": 8192}
        if machine.total > 15 * GiB
        else {"width": 512, "batch": 2048}
    )


def name_of(model):
    return "width {width}, batch {batch}".format(**model)


def loops(machine, model, *environments):
    programs = [machine.program(added) for added in environments]
    for program in programs:
        program.begin(f"from training_loop import Training; training = Training(**{model})")
    for program in programs:
        program.result()
        program("training.step(), training.step()")
    return programs


def speeds(programs, seconds):
    """Steps per second, as the programs train side by side."""
    end = time.monotonic() + seconds
    for program in programs:
        program.begin(f"training.steps_until({end})")
    found = [round(program.result() / seconds, 2) for program in programs]
    assert all(found), f"a loop made no step: {found}"
    return found


def test_a_loop_trains_behind_the_gate(machine, measure, model):
    broker = machine.broker()
    setups = {
        "without_gpufrac": {},
        "behind_the_gate": broker.claim(MEMORY).environment,
    }
    programs = loops(machine, model, *setups.values())
    rounds = [[speeds([each], ROUND_SECONDS)[0] for each in programs] for _ in range(ROUNDS)]
    bare, gated = (median(column) for column in zip(*rounds, strict=True))
    figures = measure("training_behind_the_gate", name_of(model))
    figures["steps_per_second"] = dict(zip(setups, (bare, gated), strict=True))
    figures["part_of_the_speed_without_gpufrac"] = round(gated / bare, 3)


SHARES = {
    "six loops without gpufrac": [None] * 6,
    "a limit of 0.99, alone": [{"compute_limit": 0.99}],
    "a limit of 0.3, alone": [{"compute": 0.3, "compute_limit": 0.3}],
    "0.7 and 0.3": [{"compute": 0.7}, {"compute": 0.3}],
    "0.5 against five of 0.1": [{"compute": 0.5}, *[{"compute": 0.1}] * 5],
}


@pytest.mark.skipif("not config.option.real_gpu", reason="`benchmarks.training` simulates this")
@pytest.mark.parametrize("case", SHARES)
def test_every_loop_trains_under_compute_shares(machine, measure, model, case):
    broker = machine.broker()
    environments = [share and broker.claim(MEMORY, **share).environment for share in SHARES[case]]
    (bare,) = loops(machine, model, {})
    (alone,) = speeds([bare], ROUNDS * ROUND_SECONDS)
    bare.kill()
    shared = speeds(loops(machine, model, *environments), SHARING_SECONDS)
    figures = measure("training_under_compute_shares", f"{case}; {name_of(model)}")
    figures |= {"steps_per_second_alone": alone, "steps_per_second": shared}
    figures["parts_of_the_speed_alone"] = [round(speed / alone, 3) for speed in shared]
