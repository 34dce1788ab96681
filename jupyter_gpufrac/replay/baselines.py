"""The ways of running a node that are compared. All place and queue by the same `plan`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Regime:
    """One way of running a node."""

    name: str
    about: str
    lends: bool = False  # or else a job takes only what is promised to nobody
    whole: bool = False
    culls: bool = False


REGIMES = {
    "gpufrac": Regime(
        "gpufrac", "Each notebook has a guarantee, and jobs borrow it while it is idle.", lends=True
    ),
    "whole": Regime("whole GPUs", "Each notebook and each job takes a whole GPU.", whole=True),
    "fixed": Regime("fixed fractions", "Each notebook has a guarantee, which is never lent."),
    "culler": Regime("idle culler", "Fixed fractions, and idle kernels are killed.", culls=True),
}
