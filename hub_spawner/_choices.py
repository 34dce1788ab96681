"""What the spawn form says about each profile, and which profile it selects at first."""

from collections.abc import Sequence
from dataclasses import dataclass

from jupyter_gpufrac.clients.wire import Gpu, Offer
from jupyter_gpufrac.common.units import format_size
from jupyter_gpufrac.hub.profiles import BOOKING, Profile, default_of
from jupyter_gpufrac.policy.model.share import Amount, Share, is_model
from jupyter_gpufrac.policy.model.state import DEFAULT_POOL


@dataclass(frozen=True)
class Choice:
    """One profile on the form."""

    profile: Profile
    details: list[str]
    offer: Offer | None = None  # None if the profile has no GPU, or the broker was not asked

    @property
    def borrows(self) -> bool:
        """Its guarantee is not free, but a server can start at once and borrow."""
        return bool(self.offer and self.offer["refusal"] and self.offer.get("can_borrow"))

    @property
    def refusal(self) -> str | None:
        return self.offer["refusal"] if self.offer and not self.borrows else None


def _percent(fraction: float) -> str:
    return f"{fraction * 100:.3g}%"


def _from_to(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"


def describe_amount(amount: Amount, usable: Sequence[int]) -> str:
    """Write an amount as a size and as a part of a GPU, given the memory of each possible GPU."""
    if amount.profile:
        return f"a {amount.profile} MIG instance"
    if amount.size:
        size, enough = format_size(amount.size), [each for each in usable if each >= amount.size]
        if not enough:
            return size
        parts = _percent(amount.size / max(enough)), _percent(amount.size / min(enough))
        return f"{size} ({_from_to(*parts)} of a GPU)"
    if amount.count > 1:
        part = f"{amount.count} whole GPUs"
    else:
        part = "a whole GPU" if amount.fraction == 1 else f"{_percent(amount.part)} of a GPU"
    if not usable:
        return part
    sizes = (format_size(amount.count * amount.of(each)) for each in (min(usable), max(usable)))
    return f"{_from_to(*sizes)} ({part})"


def _memory(share: Share, usable: Sequence[int], turns: bool | None) -> list[str]:
    size, limit = (describe_amount(amount, usable) for amount in (share.size, share.limit))
    if share.only_borrows:
        return [f"No memory is guaranteed. You can borrow up to {limit} while it is free."]
    if turns:
        lines = [
            f"Yours in turn: {size}.",
            "When the GPU is full, you wait in line for your turn.",
        ]
    else:
        lines = [f"{'GPU memory' if turns is None else 'Always yours'}: {size}."]
    if share.limit != share.size:
        lines.append(f"You can use up to {limit} while there is room.")
    return lines


def _conditions(share: Share) -> list[str]:
    compute, lines = share.compute, []
    if share.model:
        lines.append(f"GPU model: {share.model}.")
    if compute.share:
        lines.append(f"At least {_percent(compute.share)} of the GPU's compute time.")
    if compute.limit < 1:
        lines.append(f"At most {_percent(compute.limit)} of the GPU's compute time.")
    if compute.priority:
        rank = "higher" if compute.priority > 0 else "lower"
        lines.append(f"Priority {compute.priority} for compute time ({rank} than usual).")
    return lines


def choice_without_offer(profile: Profile, usable: Sequence[int] = ()) -> Choice:
    """Describe a profile about which no broker has answered."""
    if profile.share is None:
        return Choice(profile, ["No GPU in your notebooks. You can still submit GPU jobs."])
    return Choice(profile, _memory(profile.share, usable, None) + _conditions(profile.share))


def gpus_for(profile: Profile, gpus: list[Gpu], groups: Sequence[str]) -> list[Gpu]:
    """Return the GPUs that a profile's pool and model allow, whether or not they have room."""
    if profile.share is None:
        return []
    in_default_pool = [gpu for gpu in gpus if gpu["pool"] == DEFAULT_POOL]
    usual = min((gpu["overcommit"] for gpu in in_default_pool or gpus), default=1)

    def is_in_reach(gpu: Gpu) -> bool:
        if profile.pool:
            return gpu["pool"] == profile.pool
        # A pool with more than the usual overcommit is only for those who name it or book it.
        return gpu["overcommit"] <= usual or gpu["booked_for"] in groups

    return [gpu for gpu in gpus if is_in_reach(gpu) and is_model(gpu["name"], profile.share.model)]


def _possible_gpus(profile: Profile, gpus: list[Gpu], groups: Sequence[str]) -> list[Gpu]:
    suited = gpus_for(profile, gpus, groups)
    suited = [gpu for gpu in suited if not gpu["mig"]] or suited
    return [gpu for gpu in suited if gpu["booked_for"] in (None, *groups)] or suited


def choice_from(profile: Profile, offer: Offer, gpus: list[Gpu], groups: Sequence[str]) -> Choice:
    """Describe a profile that has a GPU, given the broker's offer for it."""
    share = profile.share
    assert share
    if instance := offer["instance"]:
        memory = [
            f"Yours alone: {format_size(instance['memory'])}, in a separate part of a GPU "
            f"(a {instance['profile']} MIG instance)."
        ]
        if not share.size.profile:
            memory.append(f"This is rounded up from {describe_amount(share.size, ())}.")
        return Choice(profile, memory + _conditions(share), offer)
    possible = _possible_gpus(profile, gpus, groups)
    turns: bool | None = offer["turns"]
    if offer["refusal"]:
        # The broker has placed it nowhere, so this is known only if all its GPUs are alike.
        kinds = {gpu["overcommit"] > 1 and share.size.count == 1 for gpu in possible}
        turns = kinds.pop() if len(kinds) == 1 else None
    usable = [gpu["memory_usable"] for gpu in possible]
    return Choice(profile, _memory(share, usable, turns) + _conditions(share), offer)


def preselected(choices: list[Choice], last_chosen: object) -> Profile | None:
    """Return the profile that is selected when the form opens.

    That is the user's booking, or else their last choice, or else the default. If the default is
    not free, any profile with a GPU comes before one without.
    """
    usable = [choice for choice in choices if not choice.refusal]
    for slug in (BOOKING, last_chosen):
        for choice in usable:
            if choice.profile.slug == slug:
                return choice.profile
    if not usable:
        return None
    default = default_of([choice.profile for choice in choices])

    def rank(choice: Choice) -> tuple[bool, bool, bool]:
        is_default = choice.profile is default
        return not (choice.profile.share or is_default), choice.borrows, not is_default

    return min(usable, key=rank).profile
