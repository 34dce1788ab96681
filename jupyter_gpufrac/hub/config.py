"""The spawner's settings, and those among them with which gpufrac cannot work."""

from collections.abc import Callable
from typing import Any


def configured_for_spawner(app: Any, name: str) -> Any:
    """Return the value that a hub's config gives one of its spawner's settings, or None."""
    sections = (app.config.get(each, {}) for each in reversed(app.spawner_class.section_names()))
    return next((section[name] for section in sections if name in section), None)


def obstacle_in(setting: Callable[[str], object]) -> str:
    """Say what in another spawner's settings would keep a server from its share."""
    if setting("isolate_devices"):
        return "isolate_devices hides the GPUs from servers. Set it to False."
    if setting("will_resume") is True:
        return (
            "a stopped server is kept, and would start again with its old share. Set remove = True."
        )
    return ""
