"""`gpufrac park` and `gpufrac resume`."""

from argparse import Namespace

from ..client import Client
from ..errors import BadInput, NotFound
from ..magics import describe_move


def _only_claim(client: Client) -> str:
    claims = [claim["id"] for claim in client.status()["claims"] if claim["kind"] == "notebook"]
    if not claims:
        raise NotFound("You have no notebook server with a GPU share. Start one first.")
    if len(claims) > 1:
        raise BadInput(f"Name the claim that you mean: one of {', '.join(claims)}.")
    return str(claims[0])


def park(arguments: Namespace) -> None:
    client, direction = Client(), arguments.function
    claim = arguments.claim or ("own" if client.secret else _only_claim(client))
    print(describe_move(direction, client.move(direction, claim)))


resume = park
