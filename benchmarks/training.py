"""How closely compute shares are kept for a PyTorch training loop, on a simulated GPU.

    tests/with-frameworks python -m benchmarks.training [--kernels MS...]

PyTorch makes its real launches and synchronisations, but every kernel takes the same fixed time.
`tests/on-gpu --part training` measures the same loop on a real GPU.
"""

import os
from argparse import ArgumentParser
from functools import partial
from importlib.util import find_spec

from .bench import show
from .shares import LOOP_CASES, TRAINING, run


def row(kernel_ms: float) -> list[str]:
    """The cases share the one simulated GPU, so they run one after another."""
    os.environ["GPUFRAC_SIM_KERNEL_US"] = str(round(1000 * kernel_ms))
    figures = (run(partial(case, manner=TRAINING), kernel_ms) for case in LOOP_CASES)
    return [f"{kernel_ms:g} ms", *figures]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", metavar="MS", type=float, nargs="+", default=[0.02, 0.2, 2])
    arguments = parser.parse_args()
    if min(arguments.kernels) < 0.001:
        parser.error("a kernel takes at least 0.001 ms")
    if "GPUFRAC_SIM" not in os.environ or not find_spec("torch"):
        parser.error("run this as: tests/with-frameworks python -m benchmarks.training")
    print("On a simulated GPU:")
    rows = [row(kernel) for kernel in arguments.kernels]
    show(["each kernel", *(str(case.__doc__) for case in LOOP_CASES)], rows)
    print(f"The machine's load over the last minute was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
