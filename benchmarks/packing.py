"""The packing experiment: python -m benchmarks.packing NODES_CSV PODS_CSV...

The first list of pods gets ten seeds, and is also packed with other values of our score's one
constant. Any others get one seed.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import mean

from jupyter_gpufrac.replay.pack import POLICIES, ours, pack, read_machines, read_pods

from .bench import show


def main(nodes: str, first: str, *others: str) -> None:
    machines = read_machines(Path(nodes))
    rows: list[tuple[str, ...]] = []
    for path in map(Path, (first, *others)):
        pods, seeds = read_pods(path), range(1 if rows else 10)
        means = (
            mean(pack(pods, machines, seed, policy) for seed in seeds)
            for policy in POLICIES.values()
        )
        rows.append((path.name, *(f"{percent:.2f}%" for percent in means)))
    show(["pods", *POLICIES], rows)
    pods, values = read_pods(Path(first)), (3, 10, 30, 100, 300, 1000)
    figures = (pack(pods, machines, 0, partial(ours, offers=offers)) for offers in values)
    show(
        ["offers", *map(str, values)], [["allocated", *(f"{percent:.2f}%" for percent in figures)]]
    )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
