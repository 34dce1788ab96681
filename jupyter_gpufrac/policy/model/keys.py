"""The keys of the dicts in which admins write profiles, pools and quotas."""

import difflib
from collections.abc import Collection, Iterable

from ...errors import BadInput

# Of a profile, in the order of `parse_share`.
SHARE_KEYS = (
    "gpu_guarantee",
    "gpu_limit",
    "compute_guarantee",
    "compute_limit",
    "priority",
    "gpu_model",
    "isolated",
    "mig_profile",
)


def check_keys(given: Iterable[object], known: Collection[str], what: str) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1, cutoff=0.7)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise BadInput(f"{key!r} is not {what}. {remedy}")
