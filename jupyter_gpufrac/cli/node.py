"""`gpufrac clear`, `disable` and `login-hook`."""

import shlex
from argparse import Namespace

from ..clients.http import Client
from ..common import environment
from ..common.units import format_size
from ..errors import BrokerAway, GPUFracError, Unavailable
from .tables import show_table

_ABOUT = "# Applies each user's GPU share to their logins. Made by `gpufrac login-hook`."


def disable(arguments: Namespace) -> None:
    """Run `gpufrac disable`."""
    try:
        answer = Client().disable(not arguments.undo)
    except BrokerAway as error:
        raise BrokerAway(
            f"{error} If no broker will start, `gpufrac rescue` resumes what is parked."
        ) from None
    if arguments.undo:
        return print(
            "gpufrac manages the GPUs again. Servers that started while it was off have no share."
        )
    print("gpufrac is turned off on this node. No memory is lent, and no limit is enforced.")
    if answer["queued"]:
        print(f"{answer['queued']} queued jobs will not start; `gpufrac jobs` lists them.")
    rows = ((p["pid"], p["user"], format_size(p["size"]), p["why"]) for p in answer["left"])
    show_table("PROCESS,USER,SIZE,WHY", rows, "Nothing is parked. The broker can be stopped.")
    if answer["left"]:
        raise Unavailable(
            "Those processes still need the broker, which resumes each one as soon as it fits. "
            "Free some GPU memory, and run this again."
        )


def _for_sshd(variables: dict[str, str]) -> str:
    if any(set(value) & set('"\\\n') for value in variables.values()):
        raise GPUFracError("sshd cannot take a quote or a backslash in a path. Leave out --sshd.")
    return "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items())


def _for_shells(variables: dict[str, str], defaults: dict[str, str]) -> str:
    """A Jupyter terminal is a login shell too, and already has a claim."""
    folder = shlex.quote(variables.get("LD_LIBRARY_PATH", "").partition(":")[0])
    lines = [f'if [ -z "${{GPUFRAC_CLAIM-}}" ] && [ -e {folder} ]; then']
    for name, value in variables.items():
        rest = f'"${{{name}:+:${name}}}"' if name in environment.LISTS else ""
        lines.append(f"    export {name}={shlex.quote(value)}{rest}")
    lines += [f'    export {name}="${{{name}-{value}}}"' for name, value in defaults.items()]
    return "\n".join([*lines, "fi"])


def login_hook(arguments: Namespace) -> None:
    """Run `gpufrac login-hook`."""
    added = Client().login_environment()
    whole = environment.extend({}, added)
    defaults = {name: value for name, value in whole.items() if name not in added}
    print(_ABOUT, _for_sshd(whole) if arguments.sshd else _for_shells(added, defaults), sep="\n")


def clear(arguments: Namespace) -> None:
    """Run `gpufrac clear`."""
    gpu = Client().clear(arguments.gpu)
    if gpu["problem"]:
        raise Unavailable(f"Parking is still stopped on GPU {gpu['index']}: {gpu['problem']}")
    print(f"Parking works again on GPU {gpu['index']}.")
