"""`gpufrac why` and `gpufrac events`."""

import json
import time
from argparse import Namespace

from ..clients.http import Client
from ..clients.overview import holder_of
from ..clients.wire import Event
from ..common.text import printable
from ..common.units import format_duration, format_size
from ..errors import BadInput
from .tables import show_table
from .usage import parse_moment


def why(arguments: Namespace) -> None:
    """Run `gpufrac why`."""
    for line in Client().why(arguments.about or ""):
        print(printable(line))


def _took(event: Event) -> str:
    seconds = event["seconds"]
    return format_duration(seconds) if seconds >= 10 else f"{seconds:.1f} s" if seconds else ""


def events(arguments: Namespace) -> None:
    """Run `gpufrac events`."""
    if arguments.limit < 1:
        raise BadInput(f"--limit is {arguments.limit}. Give 1 or more.")
    client = Client()
    since = parse_moment(arguments.since, end=False) if arguments.since else None
    found = client.events(limit=arguments.limit, since=since, user=arguments.user, every=1)[::-1]
    if arguments.json:
        return print(json.dumps(found, indent=2))
    index = {gpu["uuid"]: gpu["index"] for gpu in client.status()["gpus"]}
    rows = (
        (
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["time"])),
            *(index.get(event["gpu"] or "", ""), event["user"], holder_of(event["claim"])),
            *(event["kind"], format_size(event["size"]) if event["size"] else "", _took(event)),
            *(event.get("for_user") or "", event.get("why", "")),
        )
        for event in found
    )
    show_table("TIME,GPU,USER,WHAT,EVENT,SIZE,TOOK,FOR,WHY", rows, "There are no events.")
