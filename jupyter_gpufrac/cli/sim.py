"""`gpufrac sim`."""

import os
from argparse import Namespace

from ..common.children import run_in_foreground
from ..errors import BadInput
from ..policy.model.share import parse_amount
from ..simulator import show_desktop, simulated


def sim(arguments: Namespace) -> int:
    """Run `gpufrac sim`."""
    with simulated(arguments.gpus, faults=arguments.faults) as environment:
        if arguments.desktop is not None:
            size = parse_amount(arguments.desktop).size
            if not size:
                raise BadInput(f"--desktop is {arguments.desktop!r}. Give a size, such as 300MiB.")
            os.environ["GPUFRAC_SIM"] = environment["GPUFRAC_SIM"]
            show_desktop(size)
        return run_in_foreground(arguments.command, environment)
