"""Fills in the templates of the configs, the systemd units and the install script."""

import json
import re
import sysconfig
from pathlib import Path

import jinja2

from ...common.units import format_duration, format_size
from ...errors import BadInput
from .sizing import STAFF, Sizing

BROKER_UNITS = ("gpufrac.service", "gpufrac-jobs.service")
HUB_FILES = ("jupyterhub_config.py", "jupyterhub.service", "jupyterhub-proxy.service")


def programs_folder() -> Path:
    """Return the folder that holds this installation's `gpufrac` command."""
    return Path(sysconfig.get_path("scripts"))


def _as_python(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value)


def _render(name: str, programs: Path, **values: object) -> str:
    if odd := re.search(r"""[:"'\\$%`\x00-\x1f]""", str(programs)):
        raise BadInput(
            f"gpufrac is installed in {str(programs)!r}, and a systemd unit cannot use a path with "
            f"{odd[0]!r} in it. Install gpufrac in another folder, such as /opt/gpufrac."
        )
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    templates.filters |= {"python": _as_python, "size": format_size, "duration": format_duration}
    path = f"{programs}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    return templates.get_template(f"{name}.jinja").render(programs=programs, path=path, **values)


def broker_units(programs: Path) -> dict[str, str]:
    """Return the text of the broker's two units, by name. The plugin for TLJH uses these too."""
    return {name: _render(name, programs) for name in BROKER_UNITS}


def all_files(sizing: Sizing, programs: Path, with_hub: bool) -> dict[str, str]:
    """Return the text of every file that `gpufrac init` writes, by name."""
    names = ["gpufrac.py", *BROKER_UNITS, *(HUB_FILES if with_hub else ())]
    names += ["ssh-logins.sh", "install.sh"]
    return {name: _render(name, programs, sizing=sizing, staff=STAFF) for name in names}
