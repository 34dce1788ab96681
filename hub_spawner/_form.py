"""Draws the spawn form: each profile, whether it can be had now, and how the GPUs are used."""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader

from jupyter_gpufrac.common.units import format_size

from ._bars import PARTS, Bar
from ._choices import Choice, preselected

OPTION, BURST_OPTION, BORROW_OPTION = "gpu_profile", "gpu_burst", "gpu_borrow"
BROKER_AWAY = (
    "The GPU broker is not answering, so a server with a GPU cannot start now. Try again in a few "
    "minutes, or start without a GPU. If this goes on, tell your administrator."
)

_templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
_templates.filters["size"] = format_size


@dataclass(frozen=True)
class Form:
    """What the form shows at one moment."""

    choices: Sequence[Choice] = ()
    bars: Sequence[Bar] = ()
    notice: str = ""


def render(form: Form, last_chosen: object, bursts: bool, hub_url: str, updates_url: str) -> str:
    """Return the form's HTML. `last_chosen` and `bursts` are what the user chose the last time."""
    drawn = {"used", "free"}.union(*(bar.parts for bar in form.bars))
    return _templates.get_template("_form.html").render(
        option=OPTION,
        burst_option=BURST_OPTION,
        borrow_option=BORROW_OPTION,
        form=form,
        checked=preselected(list(form.choices), last_chosen),
        bursts=bursts,
        key={part: label for part, label in PARTS.items() if part in drawn},
        outage=BROKER_AWAY,
        hub_url=hub_url,
        updates_url=updates_url,
    )
