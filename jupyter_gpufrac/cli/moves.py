"""`gpufrac park`, `resume` and `resize`."""

from argparse import Namespace

from ..client import Client
from ..errors import BadInput, NotFound
from ..magics import describe, describe_move
from ..options import change_in


def _only_claim(client: Client) -> str:
    claims = [claim["id"] for claim in client.status()["claims"] if claim["kind"] == "notebook"]
    if not claims:
        raise NotFound("You have no notebook server with a GPU share. Start one first.")
    if len(claims) > 1:
        raise BadInput(f"Name the claim that you mean: one of {', '.join(claims)}.")
    return str(claims[0])


def _meant(client: Client, arguments: Namespace) -> str:
    return str(arguments.claim or ("own" if client.secret else _only_claim(client)))


def park(arguments: Namespace) -> None:
    client, direction = Client(), arguments.function
    print(describe_move(direction, client.move(direction, _meant(client, arguments))))


resume = park


def resize(arguments: Namespace) -> None:
    client = Client()
    print(describe(client.resize(_meant(client, arguments), **change_in(arguments))))
