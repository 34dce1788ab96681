"""The ways of running a node that are compared. All place and queue by the same `plan`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Regime:
    """One way of running a node."""

    name: str
    lends: bool = False  # or else a job takes only what is promised to nobody
    whole: bool = False
    culls: bool = False


REGIMES = {
    "gpufrac": Regime("gpufrac", lends=True),
    "whole": Regime("whole GPUs", whole=True),
    "fixed": Regime("fixed fractions"),
    "culler": Regime("idle culler", culls=True),
}
