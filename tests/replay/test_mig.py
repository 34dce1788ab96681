import json

import pytest

from jupyter_gpufrac.cli.replay_mig import mig_gpus
from jupyter_gpufrac.policy.mig.board import Board
from jupyter_gpufrac.policy.model.share import parse_size
from jupyter_gpufrac.replay import mig
from jupyter_gpufrac.replay.workload import Job


def run(jobs, gpus="a100-40gb", **costs):
    jobs = [Job(at, work, parse_size(size), restartable=True) for at, work, size in jobs]
    return mig.replay(mig_gpus(gpus), jobs, mig.Costs(**costs), mig.planner_for(Board, strict=True))


def test_changes_and_contention_are_charged():
    jobs = [(0, 100, "4g.20gb"), (0, 100, "3g.20gb")]
    assert run(jobs, contention=0, change=0) == mig.Outcome(100, 0, 0, 2)
    assert run(jobs, contention=0.5, change=0).makespan == pytest.approx(150)
    assert run([(0, 100, "4g.20gb"), (0, 100, "7g.40gb")], change=3) == mig.Outcome(209, 56, 0, 3)


def test_a_move_is_charged_for_the_work_that_it_loses():
    jobs = [(0, 10, "3g.20gb"), (0, 100, "1g.5gb"), (20, 10, "4g.20gb")]
    assert run(jobs, contention=0, change=0) == mig.Outcome(120, pytest.approx(20 / 3), 1, 6)
    assert run(jobs, contention=0, change=0, saves=True).makespan == 100


@pytest.mark.gpus("a100-40gb:mig,a100-80gb:mig,h100-80gb:mig")
def test_the_replays_cards_are_the_simulators(machine):
    found = machine.observer(
        "from jupyter_gpufrac.gpu.nvml import Nvml; [repr(card.slots) for card in Nvml().devices]"
    )
    assert found == [
        repr(mig_gpus(name)[0].mig.slots) for name in ("a100-40gb", "a100-80gb", "h100-80gb")
    ]


def test_the_reference_workload_ranks_the_methods(machine):
    printed = machine.gpufrac("replay", "mig", "--contention", "0", "--seeds", "2", "--json")
    results = json.loads(printed.stdout)["results"]
    waits = [results[n]["mean_wait"] for n in ("lower_bound", "gpufrac", "first_fit", "static")]
    assert waits == sorted(set(waits))
    assert results["static"]["changes"] == results["first_fit"]["moves"] == 0


def test_traces_of_jobs_and_of_requests_are_read(machine):
    (machine.folder / "jobs.csv").write_text("submit,duration,gpu\n0,60,7g.40gb\n5,1m,0.2\n6,9,2\n")
    printed = machine.gpufrac("replay", "mig", "jobs.csv").stdout
    assert "Left out 1 job too large for any MIG instance" in printed
    assert "some jobs never fit" in printed  # the static layout has no 7g
    rows = "".join(f"2027-01-31 14:00:{n:02},{100 + n},{n}\n" for n in range(40))
    (machine.folder / "requests.csv").write_text(f"TIMESTAMP,ContextTokens,GeneratedTokens\n{rows}")
    assert "40 jobs by sampling 40" in machine.gpufrac("replay", "mig", "requests.csv").stdout
    assert "one model with MIG" in machine.gpufrac("replay", "mig", "--gpus", "2x4GiB").stderr
    assert "gpufrac replay mig" in machine.gpufrac("replay", "--gpus", "a100-40gb:mig").stderr
