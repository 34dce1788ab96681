"""Claims that Slurm or Kubernetes has placed. The engine vouches for their memory, and no more."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...errors import Unavailable
from ..model.share import Compute, Share
from ..model.state import Gpu, State
from .guarantees import admit, admit_several, check_share, suits
from .quotas import Quota


def within_rights(share: Share, gpu: Gpu, quota: Quota, borrows: bool) -> Share:
    """Cut a share's compute time and priority down to what its user may have.

    Anyone who can submit a job can write the rest of a share, so it gains them nothing.
    """
    asked, fraction = share.compute, share.size.of(gpu.usable) / gpu.usable
    time = asked.share and min(asked.share, round(fraction + 1e-6, 5))
    priority = min(asked.priority, 0 if borrows else quota.priority)
    return replace(share, compute=Compute(time, asked.limit, priority))


def check_guarantee(state: State, share: Share, gpus: Sequence[Gpu]) -> None:
    """Refuse a guarantee that does not fit on the GPUs that were chosen for it.

    An engine can give the same room twice, or not know of what the broker gave itself.
    """
    if any(gpu.mig for gpu in gpus):
        raise Unavailable(
            "That GPU is in MIG mode, which gpufrac cannot share through Slurm or Kubernetes. "
            "Tell your administrator."
        )
    check_share(gpus, share)
    (admit_several if share.size.count > 1 else admit)(state, share, gpus)


def gpu_for_loan(gpus: Sequence[Gpu], lendable: Mapping[str, int], share: Share) -> Gpu:
    """Choose the GPU for a loan: the tightest fit, or if it must wait, where there is most."""
    ordinary = [gpu for gpu in gpus if not gpu.mig]
    if not ordinary or share.size.count > 1:
        raise Unavailable(
            "A job can borrow only a part of one GPU that is not in MIG mode. Ask for less."
        )
    check_share(ordinary, share)

    def key(gpu: Gpu) -> tuple[bool, bool, int]:
        left = lendable.get(gpu.uuid, 0) - share.size.of(gpu.usable)
        return gpu.drained, left < 0, abs(left)

    return min((gpu for gpu in ordinary if suits(gpu, share)), key=key)


def to_offer(lent: float, lendable: Sequence[float]) -> int:
    """Return how much memory to offer for loans, including what is lent already.

    An engine counts loans for a whole node. This never lets it admit one that fits no GPU.
    """
    return int(lent + max(lendable, default=0) + 1e-6)
