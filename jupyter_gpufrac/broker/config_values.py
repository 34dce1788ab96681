"""The broker's settings that traitlets cannot check by their types alone."""

import difflib
import re
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from ..errors import BadInput
from ..policy.keys import SHARE_KEYS, check_keys
from ..policy.share import parse_amount, parse_share
from .settings import EVERY_GPU, LoginProfile

LEAST_RAM = 16 * 2**20


def parse_zone(name: str) -> ZoneInfo | None:
    if not name:
        return None
    known = {zone.lower(): zone for zone in available_timezones()}
    if (typed := name.strip().lower().replace(" ", "_")) in known:
        return ZoneInfo(known[typed])
    close = [zone for zone in known if zone.endswith(f"/{typed}")]
    close += difflib.get_close_matches(typed, known, 1)
    remedy = f"Did you mean {known[close[0]]!r}?" if close else "Give one such as 'Europe/Paris'."
    raise BadInput(f"Broker.time_zone is {name!r}, which is no time zone. {remedy}")


def parse_ram(value: str | int) -> int:
    """A bare number is bytes, as in JupyterHub's mem_limit."""
    size = -1
    with suppress(BadInput):
        size = int(value) if str(value).isdecimal() else parse_amount(value).size or -1
    if size and size < LEAST_RAM:
        raise BadInput(f"Broker.job_mem_limit is {value!r}. Give a size such as '16G', or 0.")
    return size


def parse_outside_memory(given: object) -> dict[str, int]:
    """One size for every GPU, or a dict of sizes by GPU."""
    sizes = {}
    for gpu, value in (given if isinstance(given, dict) else {EVERY_GPU: given}).items():
        if value is None:
            continue
        size = 0
        with suppress(BadInput):
            size = parse_amount(str(value)).size
        if not size and not re.fullmatch(r"0+\s*([KMGT]i?)?B?", str(value).strip(), re.IGNORECASE):
            raise BadInput(
                f"Broker.outside_memory is {value!r}. Give a size with a unit, such as '1GiB', or "
                "0 to set nothing aside."
            )
        sizes[str(gpu)] = size
    return sizes


def parse_login_profile(given: dict[str, Any]) -> LoginProfile | None:
    check_keys(given, (*SHARE_KEYS, "gpu_pool", "idle_after"), "a key of Broker.login_profile")
    if not given:
        return None
    try:
        if given.get("gpu_guarantee") is None and given.get("mig_profile") is None:
            raise BadInput("It has no gpu_guarantee. Add one.")
        share, idle_after = parse_share(*map(given.get, SHARE_KEYS)), given.get("idle_after")
        if not (
            idle_after is None or (type(idle_after) in (int, float) and 0 <= idle_after < 2**53)
        ):
            raise BadInput(f"idle_after is {idle_after!r}. Give seconds, 0 or more.")
    except BadInput as error:
        raise BadInput(f"Broker.login_profile: {error}") from None
    return LoginProfile(share, str(given.get("gpu_pool") or ""), idle_after)
