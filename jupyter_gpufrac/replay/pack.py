"""The packing experiment of Weng et al. (ATC 2023): pods arrive at random, and none leaves."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput
from ..policy.admission.packing import OFFERS, mix_of
from .tables import Row, read_table

WHOLE, DEMAND, TYPICAL = 1000, 1.3, 0.95
MOST_PODS, MOST_GPUS_IN_A_NODE = 200_000, 64


class Pod(NamedTuple):
    """What one pod asks for."""

    cpu: int
    ram: int
    gpus: int
    milli: int  # of each
    models: tuple[str, ...] = ()  # that will do, if not any


class Machine(NamedTuple):
    """What is free on one machine."""

    cpu: int
    ram: int
    gpus: tuple[int, ...]  # ascending
    model: str = ""


# Of taking the pod, given what would be free before and after; the lowest wins.
Score = Callable[[Machine, int, tuple[int, ...]], float]


def _pod(row: Row) -> Pod:
    cpu, ram, gpus, milli = map(row.whole, ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"))
    if milli > WHOLE or (gpus and not milli):
        row.fail("gpu_milli", f"{milli} is not a valid part of a GPU. Write 1 to {WHOLE}.")
    models = tuple(sorted(filter(None, row.text("gpu_spec").lower().split("|"))))
    return Pod(cpu, ram, gpus, milli if gpus else 0, models)


def read_pods(path: Path) -> list[Pod]:
    """Read an openb pod list."""
    _, rows = read_table(path, {"openb pods": ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")})
    return sorted(map(_pod, rows))


def _machine(row: Row) -> Machine:
    gpus = row.whole("gpu")
    if gpus > MOST_GPUS_IN_A_NODE:
        row.fail("gpu", f"{gpus} is too many. A node can have up to {MOST_GPUS_IN_A_NODE} GPUs.")
    model = row.text("model").lower()
    return Machine(row.whole("cpu_milli"), row.whole("memory_mib"), (WHOLE,) * gpus, model)


def read_machines(path: Path) -> list[Machine]:
    """Read an openb node list."""
    _, rows = read_table(path, {"openb nodes": ("cpu_milli", "memory_mib", "gpu")})
    return [machine for _, machine in sorted((row.text("sn"), _machine(row)) for row in rows)]


def _by_growth(waste: Callable[[int, tuple[int, ...]], float]) -> Score:
    known = cache(waste)
    return lambda before, cpu, gpus: known(cpu, gpus) - known(before.cpu, before.gpus)


def ours(pods: Sequence[Pod], machines: Sequence[Machine], offers: int = OFFERS) -> Score:
    """Return the broker's score: the waste that a pod adds."""
    with_gpu = [pod for pod in pods if pod.gpus]
    feed = sum(pod.cpu for pod in with_gpu) / sum(pod.gpus * pod.milli for pod in with_gpu)
    mix = mix_of((pod.milli for pod in with_gpu), WHOLE, offers)

    def waste(cpu: int, gpus: tuple[int, ...]) -> float:
        """What a machine's CPUs could not feed is wasted too."""
        in_gaps = sum(mix[free] for free in gpus)
        return in_gaps + max(0, sum(gpus) - in_gaps - cpu / feed) if feed else in_gaps

    return _by_growth(waste)


def fgd(pods: Sequence[Pod], machines: Sequence[Machine]) -> Score:
    """Return the score of fragmentation gradient descent."""
    shapes, covered = [], 0
    for shape, count in Counter((pod.cpu, pod.gpus, pod.milli) for pod in pods).most_common():
        if covered < TYPICAL * len(pods):
            shapes.append((*shape, count))
            covered += count

    def fragmentation(cpu: int, gpus: tuple[int, ...]) -> float:
        total = 0
        for needs_cpu, needs_gpus, milli, count in shapes:
            fits = 0 < needs_gpus <= len(gpus) and needs_cpu <= cpu and gpus[-needs_gpus] >= milli
            total += count * sum(free for free in gpus if not fits or free < milli)
        return total / covered

    growth = _by_growth(fragmentation)
    # Its authors' scheduler rounds so, which fills nodes in order. Exact scores do worse.
    return lambda *change: -int(100 / (1 + math.exp(growth(*change) / WHOLE)))


def best_fit(pods: Sequence[Pod], machines: Sequence[Machine]) -> Score:
    """Return the score that prefers the machine with least left over."""
    most_cpu, most_gpu = max(m.cpu for m in machines) or 1, max(sum(m.gpus) for m in machines)
    return lambda before, cpu, gpus: cpu / most_cpu + sum(gpus) / most_gpu


POLICIES = {"gpufrac": ours, "fgd": fgd, "best-fit": best_fit}


def _ways(pod: Pod, free: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """What its GPUs could have left, from the tightest fit on."""
    first = next((index for index, amount in enumerate(free) if amount >= pod.milli), len(free))
    for start in range(first, len(free) - pod.gpus + 1) if pod.gpus else [0]:
        if start == first or not pod.gpus or free[start] != free[start - 1]:
            taken = (amount - pod.milli for amount in free[start : start + pod.gpus])
            yield tuple(sorted((*free[:start], *filter(None, taken), *free[start + pod.gpus :])))


def _arrivals(pods: Sequence[Pod], capacity: int, rng: random.Random) -> list[Pod]:
    demand = sum(pod.gpus * pod.milli for pod in pods)
    if not (demand and capacity):
        raise BadInput("There is nothing to pack: no pod asks for a GPU, or no node has one.")
    if len(pods) * max(1, DEMAND * capacity / demand) > MOST_PODS:
        raise BadInput(f"That would place over {MOST_PODS:,} pods. Give fewer nodes or pods.")
    arrivals = rng.sample(pods, len(pods))
    while demand < DEMAND * capacity:
        pod = rng.choice(pods)
        arrivals.append(pod)
        demand += pod.gpus * pod.milli
    return arrivals


def pack(
    pods: Sequence[Pod],
    machines: Sequence[Machine],
    seed: int,
    policy: Callable[[Sequence[Pod], Sequence[Machine]], Score] = ours,
) -> float:
    """The percentage of GPU capacity that ends up allocated. Ties go to the earliest node."""
    rng, capacity = random.Random(seed), sum(sum(machine.gpus) for machine in machines)
    arrivals, allocated = _arrivals(pods, capacity, rng), 0
    score, ways = policy(pods, machines), cache(lambda pod, free: tuple(_ways(pod, free)))
    alike: dict[Machine, list[int]] = defaultdict(list)
    for number, machine in enumerate(machines):
        alike[machine].append(number)
    for pod in arrivals:
        part = Pod(0, 0, pod.gpus, pod.milli)
        options = (
            (round(score(m, m.cpu - pod.cpu, gpus), 6), numbers[0], order, m, gpus)
            for m, numbers in alike.items()
            if m.cpu >= pod.cpu and m.ram >= pod.ram and (not pod.models or m.model in pod.models)
            for order, gpus in enumerate(ways(part, m.gpus))
        )
        if best := min(options, default=None):
            *_, before, gpus = best
            after = Machine(before.cpu - pod.cpu, before.ram - pod.ram, gpus, before.model)
            heappush(alike[after], heappop(alike[before]))
            if not alike[before]:
                del alike[before]
            allocated += pod.gpus * pod.milli
    return 100 * allocated / capacity
