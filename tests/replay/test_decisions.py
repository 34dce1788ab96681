"""Seeded replays, with every decision recorded, so that none changes by accident.

After a deliberate change of policy, run `python -m tests.replay.test_decisions` to record again.
"""

import hashlib
import json
import random
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay import prepare
from jupyter_gpufrac.cli.replay_mig import mig_gpus
from jupyter_gpufrac.replay import engine, mig, mig_jobs
from jupyter_gpufrac.replay.baselines import REGIMES

RECORDED = Path(__file__).with_name("decisions.json")
NODES = {
    "training": "--gpus=3xa100-40gb --for=8h --seed=1",
    "exploring": "--gpus=2xa100-40gb --for=1h --preset=exploring --idle-after=1m --seed=2",
    "short of RAM": "--gpus=3xa100-40gb --for=8h --ram=90GiB --notebooks=7 --seed=3",
}


def trace():
    draw = random.Random(0)
    sizes = ["0.2", "0.35", "0.5", "0.8", "1", "2"]
    rows = (
        f"{n * 60},{draw.randint(100, 4000)},{draw.choice(sizes)},user{n % 3},{n % 2}\n"
        for n in range(100)
    )
    return "submit,duration,gpu,user,restartable\n" + "".join(rows)


def decisions(name):
    if name == "MIG":
        gpus = mig_gpus("2xa100-40gb")
        outcomes = mig.compare(gpus, [mig_jobs.reference(gpus, 1)], mig.Costs(), strict=False)
        return {key: round(value, 3) for key, value in asdict(outcomes["gpufrac"]).items()}
    with TemporaryDirectory() as folder:
        (path := Path(folder, "jobs.csv")).write_text(trace())
        arguments = build_parser().parse_args(["replay", str(path), *NODES[name].split()])
        events = engine.replay(*prepare(arguments), REGIMES["gpufrac"]).events
    lines = "".join(f"{event.time:.2f} {event.kind} {event.holder}\n" for event in events)
    counts = Counter(event.kind for event in events)
    return {**counts, "digest": hashlib.sha256(lines.encode()).hexdigest()[:16]}


@pytest.mark.parametrize("name", [*NODES, "MIG"])
def test_the_policy_decides_as_it_did_when_this_was_recorded(name):
    assert decisions(name) == json.loads(RECORDED.read_text())[name]


if __name__ == "__main__":
    everything = {name: decisions(name) for name in [*NODES, "MIG"]}
    RECORDED.write_text(json.dumps(everything, indent=2) + "\n")
