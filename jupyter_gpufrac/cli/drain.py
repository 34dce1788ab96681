"""`gpufrac drain`."""

import math
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

from ..clients.http import Client
from ..clients.wire import Status
from ..clients.wording import describe_state
from ..common.units import format_size, parse_duration
from ..errors import BadInput, BrokerAway, StillRunning, Unavailable
from .tables import show_table

LOOK_EVERY = 0.5


class Occupant(NamedTuple):
    """A server, a job or a stray process that would be harmed if the GPU were reset."""

    user: str
    what: str
    size: int
    state: str


def _occupants(node: Status, uuid: str) -> Iterator[Occupant]:
    """Parked memory counts too, since it can only come back to the same GPU."""
    for claim in node["claims"]:
        if uuid in claim["gpus"] and (claim["processes"] or claim["kind"] == "job"):
            what = f"job {claim['id']}" if claim["kind"] == "job" else f"server {claim['id']}"
            what = "login" if claim["login"] else what
            size = claim["used"] + claim["parked"]
            yield Occupant(claim["user"], what, size, describe_state(claim))
    for stray in node["strays"]:
        if stray["gpu"] == uuid and not stray["claim"]:
            what = f"process {stray['pid']} {stray.get('command', '')}".rstrip()
            yield Occupant(stray["user"] or "", what, stray["used"], "outside gpufrac")


def _show(node: Status, uuid: str) -> None:
    rows = [(o.user, o.what, format_size(o.size), o.state) for o in _occupants(node, uuid)]
    if rows:
        print("These are still on the GPU. Users who have a share have been told.")
    show_table("USER,WHAT,MEMORY,STATE", rows, "Nothing is running on it.")
    waiting = [c for c in node["claims"] if uuid in c["gpus"] and c["kind"] == "notebook"]
    if idle := sum(not claim["processes"] for claim in waiting):
        print(f"Servers that could not be moved, and would use it at their next CUDA call: {idle}.")


def _wait_until_empty(client: Client, uuid: str, seconds: float) -> None:
    give_up_at, left = time.monotonic() + seconds, 1
    while True:
        try:
            node = client.status()
        except BrokerAway:  # it may be restarting
            pass
        else:
            if not any(gpu["uuid"] == uuid and gpu["drained"] for gpu in node["gpus"]):
                raise Unavailable("The GPU is no longer drained, so the wait has ended.")
            left = len(list(_occupants(node, uuid)))
        if not left:
            return
        if time.monotonic() > give_up_at:
            raise StillRunning(f"The time is up, and the GPU is not empty: {left} still using it.")
        time.sleep(LOOK_EVERY)


def drain(arguments: Namespace) -> None:
    """Run `gpufrac drain`."""
    waits = arguments.wait or arguments.timeout
    if arguments.undo and waits:
        raise BadInput("There is nothing to wait for with --undo. Leave out --wait and --timeout.")
    seconds = parse_duration(arguments.timeout) if arguments.timeout else math.inf
    client = Client()
    gpu = client.drain(arguments.gpu, not arguments.undo)
    if arguments.undo:
        return print(f"GPU {gpu['index']} takes work again.")
    print(f"GPU {gpu['index']} takes no new servers or jobs. Restartable jobs move to other GPUs.")
    _show(client.status(), gpu["uuid"])
    if waits:
        print("Waiting until it is empty. Ctrl-C leaves it drained.", flush=True)
        _wait_until_empty(client, gpu["uuid"], seconds)
        print(f"GPU {gpu['index']} is empty.")
