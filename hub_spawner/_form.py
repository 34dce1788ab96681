"""The spawn form: each profile, and whether it can be had now."""

from collections.abc import Container, Mapping

from jinja2 import Environment, PackageLoader

from jupyter_gpufrac.clients.wire import Gpu, Slot
from jupyter_gpufrac.common.units import format_size
from jupyter_gpufrac.hub.profiles import Profile, default_of
from jupyter_gpufrac.policy.model.share import Amount

OPTION, BURST_OPTION, BORROW_OPTION = "gpu_profile", "gpu_burst", "gpu_borrow"


def _percent(fraction: float) -> str:
    return f"{fraction * 100:.3g}%"


def _format_amount(amount: Amount) -> str:
    if amount.profile:
        return f"a MIG instance, {amount.profile}"
    if amount.count > 1:
        return f"{amount.count} whole GPUs"
    if amount.size:
        return format_size(amount.size)
    return "a whole GPU" if amount.fraction == 1 else f"{_percent(float(amount.fraction))} of a GPU"


_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
_templates.filters |= {"size": format_size, "amount": _format_amount, "percent": _percent}


def render(
    profiles: list[Profile],
    refusals: dict[str, str],
    gpus: list[Gpu],
    problem: str = "",
    shared: Container[str] = (),
    instances: Mapping[str, Slot | None] | None = None,
    live: bool = True,
    borrowable: Container[str] = (),
) -> str:
    """Return the form's HTML. `refusals` says why a profile cannot be had, by its slug.

    A profile that is `borrowable` can be chosen all the same, and its server starts as a borrower.
    """
    available = [p for p in profiles if p.slug not in refusals]
    if not any(profile.share for profile in available):
        available = [p for p in profiles if p.slug in borrowable] or available
    return _templates.get_template("_form.html").render(
        option=OPTION,
        burst_option=BURST_OPTION,
        borrow_option=BORROW_OPTION,
        borrowable=borrowable,
        profiles=profiles,
        refusals=refusals,
        checked=default_of(available) if available else None,
        shared=shared,
        live=live,
        instances=instances or {},
        gpus=gpus,
        problem=problem,
    )
