"""`gpufrac park`, `resume`, `keep` and `resize`."""

import os
from argparse import Namespace

from ..clients.http import Client
from ..clients.job_wording import describe_resized
from ..clients.options import share_in
from ..clients.wording import LATE_SHARE, describe, describe_keep, describe_move
from ..common import environment
from ..common.units import parse_duration
from ..errors import BadInput, NotFound


def _only_claim(client: Client) -> str:
    claims = [claim["id"] for claim in client.status()["claims"] if claim["kind"] == "notebook"]
    if not claims:
        raise NotFound("You have no notebook server with a GPU share. Start one first.")
    if len(claims) > 1:
        raise BadInput(f"Give the id of the share that you mean: one of {', '.join(claims)}.")
    return str(claims[0])


def _meant(client: Client, arguments: Namespace) -> str:
    return str(
        arguments.claim or ("own" if client.secret or client.is_remote else _only_claim(client))
    )


def park(arguments: Namespace) -> None:
    """Run `gpufrac park` or `gpufrac resume`."""
    client, direction = Client(), arguments.function
    print(describe_move(direction, client.move(direction, _meant(client, arguments))))


resume = park


def resize(arguments: Namespace) -> None:
    """Run `gpufrac resize`."""
    client = Client()
    claim, share = _meant(client, arguments), share_in(arguments)
    try:
        print(describe(client.resize(claim, burst=not arguments.no_burst, **share)))
    except NotFound as no_claim:
        try:
            print(describe_resized(client.batch("resize", jobs=[claim], **share)))
        except NotFound:
            raise no_claim from None
        return
    if environment.lacks_its_share(os.environ):
        print(LATE_SHARE)


def keep(arguments: Namespace) -> None:
    """Run `gpufrac keep`."""
    client, seconds = Client(), parse_duration(arguments.duration)
    print(describe_keep(seconds, client.keep(seconds, _meant(client, arguments))))
