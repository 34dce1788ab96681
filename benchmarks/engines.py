"""How soon Slurm and Kubernetes hear of idle memory, and what 200 nodes cost the API server.

It starts the tests' clusters, so it needs what they need: see docs/contributing/contributing.md.
"""

import argparse
import asyncio
import os
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, cast

import psutil

from jupyter_gpufrac.clients.wire import Claim
from jupyter_gpufrac.common.units import GiB, MiB, format_size
from jupyter_gpufrac.kubernetes import objects
from jupyter_gpufrac.kubernetes.api import Api, connect
from jupyter_gpufrac.kubernetes.driver import LOOK_EVERY
from jupyter_gpufrac.kubernetes.publishing import Publisher
from tests.support.kubernetes import NAMESPACE, Cluster
from tests.support.machine import GPUFRAC, Machine
from tests.support.slurm import Slurm
from tests.support.waiting import until

from .bench import show

ROUNDS, SHARES_A_NODE, WARM_UP, SECONDS = 10, 4, 15, 60


@contextmanager
def _machine() -> Iterator[tuple[Any, ExitStack]]:
    with tempfile.TemporaryDirectory(prefix="gpufrac-") as folder, ExitStack() as exits:
        yield Machine(Path(folder), "1x512MiB", exits), exits
        with redirect_stdout(StringIO()):  # its logs
            exits.close()


def _when(condition: Callable[[], bool]) -> float:
    until(condition, longest_pause=0.02)
    return time.monotonic()


def _delays(broker: Any, offered: Callable[[], int]) -> list[str]:
    """From a notebook's being idle to the engine's offering its memory."""
    most, claim, delays = until(offered), broker.claim(0.9), []
    (program := claim.program()).fill(400 * MiB)
    for _ in range(ROUNDS):
        while offered() >= most / 2:
            program("gpu.spin(0.05); gpu.wait()")
        program(f"gpu.spin({random.random() * LOOK_EVERY}); gpu.wait()")
        began = _when(lambda: claim["state"] == "idle")
        delays.append(_when(lambda: offered() >= most / 2) - began)
    return [f"{statistics.median(delays):.2f} s", f"{max(delays):.2f} s"]


def _through_slurm() -> list[str]:
    with _machine() as (head, exits):
        slurm = Slurm(head, exits, idle_after=1)
        slurm.nodes["n2"].start(GPUFRAC, "slurm", "agent", "--node=n2")
        return _delays(slurm.brokers["n2"], lambda: slurm.offered("n2"))


def _through_kubernetes(programs: str | None) -> list[str]:
    with _machine() as (head, _):
        (cluster := Cluster(head, programs)).install()
        cluster.add_node("n1")
        broker = head.broker(idle_after=1)
        cluster.start_driver(head, "n1", resync=30)
        return _delays(broker, lambda: cluster.offered("n1"))


def _gpus(node: str, chance: random.Random) -> list[Any]:
    fixed = {"name": "Simulated A100", "usable": 39 * GiB, "drained": False, "lent": 0}
    return [
        {**fixed, "uuid": f"GPU-{node}-{n}", "index": n, "lendable": chance.randrange(39) * GiB}
        for n in range(2)
    ]


async def _restless_node(publisher: Publisher, node: str) -> None:
    """The worst case: at each look, everything that the broker would report has changed."""
    chance = random.Random(node)
    await asyncio.sleep(chance.random() * LOOK_EVERY)
    while True:
        await publisher.publish_loans(_gpus(node, chance))
        shown = {"id": "nb", "gpu": "GPU", "state": chance.choice(["active", "idle", "parked"])}
        shown_sizes = {"guarantee": GiB, "used": chance.randrange(GiB), "parked": 0}
        shares = ((NAMESPACE, f"{node}-{n}") for n in range(SHARES_A_NODE))
        await publisher.publish_shares(dict.fromkeys(shares, cast(Claim, shown | shown_sizes)))
        await asyncio.sleep(LOOK_EVERY)


def _writes(cluster: Any) -> float:
    kinds = 'resource="(?:nodes|gpushares|resourceclaims|resourceslices)"'
    line = rf'^apiserver_request_total{{.*{kinds}.*verb="(?:POST|PUT|PATCH|DELETE)".*}} (\S+)$'
    return sum(map(float, re.findall(line, cluster.call("GET", "/metrics", raw=True), re.M)))


async def _load(cluster: Any, api: Api, nodes: list[str]) -> list[str]:
    operator = psutil.Process(cluster.operator.pid)

    def cpu() -> float:
        return sum(operator.cpu_times()[:2])

    def settled() -> bool:
        shares = cluster.call("GET", objects.share_path(NAMESPACE))["items"]
        return all(share.get("status", {}).get("phase") == "Pending" for share in shares)

    publishers = {node: Publisher(api, node) for node in nodes}
    cluster.share("first", request=0.25)
    until(lambda: cluster.status("first"))
    empty, started = operator.memory_info().rss, cpu()
    for node, publisher in publishers.items():
        cluster.add_node(node)
        await publisher.publish_gpus(_gpus(node, random.Random(0)))
        for n in range(SHARES_A_NODE):
            cluster.share(f"{node}-{n}", request=0.25)
    until(settled)
    admitted = cpu() - started
    tasks = [asyncio.create_task(_restless_node(p, node)) for node, p in publishers.items()]
    await asyncio.sleep(WARM_UP)
    before, busy = await asyncio.to_thread(_writes, cluster), cpu()
    await asyncio.sleep(SECONDS)
    writes, busy = await asyncio.to_thread(_writes, cluster) - before, cpu() - busy
    if failed := next((task for task in tasks if not task.cancel()), None):
        failed.result()
    memory = operator.memory_info().rss
    return [
        f"{len(nodes)}, {len(nodes) * SHARES_A_NODE}",
        f"{SECONDS * len(nodes) / writes:.1f} s",
        f"{admitted:.2f} s",
        f"{busy / SECONDS:.2%}",
        f"{format_size(memory)} (+{(memory - empty) / MiB:.1f})",
    ]


async def _scale(programs: str | None, count: int) -> list[str]:
    with _machine() as (head, _):
        (cluster := Cluster(head, programs)).install()
        cluster.start_operator()
        os.environ["KUBECONFIG"] = cluster.config
        async with connect() as api:
            return await _load(cluster, api, [f"n{n}" for n in range(count)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubernetes", metavar="FOLDER", help="its programs, if not on PATH")
    programs = parser.parse_args().kubernetes
    delays = [["Slurm", *_through_slurm()], ["Kubernetes", *_through_kubernetes(programs)]]
    show(["idle memory reaches", "median", "worst"], delays)
    columns = ["nodes, shares", "a node writes every", "operator: to admit all", "then, of a core"]
    show([*columns, "resident"], [asyncio.run(_scale(programs, count)) for count in (20, 200)])


if __name__ == "__main__":
    main()
