"""`gpufrac sim`."""

from argparse import Namespace

from ..children import run_in_foreground
from ..simulator import simulated


def sim(arguments: Namespace) -> int:
    with simulated(arguments.gpus, faults=arguments.faults) as environment:
        return run_in_foreground(arguments.command, environment)
