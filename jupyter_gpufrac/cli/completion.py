"""`gpufrac completion`."""

from argparse import Namespace

import shtab

from .commands import build_parser


def completion(arguments: Namespace) -> None:
    """Run `gpufrac completion`."""
    print(shtab.complete(build_parser(), arguments.shell))
