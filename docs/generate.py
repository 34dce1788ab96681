"""Writes every file that is derived from the code: python docs/generate.py"""

import argparse
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import schemas
from schemas import table
from traitlets import HasTraits, Undefined

import hub_spawner
import jupyter_gpufrac
from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay_options import mig_parser, pack_parser
from jupyter_gpufrac.hub.profiles import KEYS
from jupyter_gpufrac.kernel.magics import usage
from jupyter_gpufrac.server.extension import GPUFrac

REPOSITORY = Path(__file__).parents[1]
INTRODUCTION = """\
<!-- Written by docs/generate.py. Change the help texts in the code, and run that. -->
# Reference

**What is public** is what this page, [the JSON keys](json.md), [the routes](routes.md),
[the metrics](../how-to/monitoring.md#prometheus) and [the `GPUShare` resource](../how-to/kubernetes.md#a-guarantee) list. It
keeps working in later releases, and so does [what is stored](formats.md). All else may change: every
module below `jupyter_gpufrac` and `hub_spawner`, the other routes, and tables printed for people.

| a value | is written as |
| --- | --- |
| `AMOUNT` | a fraction of a GPU's usable memory (`0.25`, `25%`, `1/4`), a size (`10GiB`, `10G`, `512MB`, all in powers of 1024), or from 2 to 16 [whole GPUs](../explanation/scheduling.md#several-gpus) |
| `F` | a fraction from 0.001 to 1, in the same ways |
| `DURATION` | `30m`, `1.5h`, `1h30m` |

| variable | meaning |
| --- | --- |
| `GPUFRAC_SOCKET` | the broker's socket, for it and all clients. By default `/run/gpufrac/broker.sock` for root's broker, and `/tmp/gpufrac-UID/broker.sock` for a user's own, which clients try first |
| `GPUFRAC_SHOW_ALL_GPUS` | set it to 1 to have NVML show the whole machine, and not only your share |
| `GPUFRAC_JOB_ID` | set in each job, to its id |
| `GPUFRAC_ARRAY_ID`, `GPUFRAC_ARRAY_INDEX` | set in each job of an array, to the array's id and the job's number in it |
| `GPUFRAC_RERUN_OF` | set in a rerun, to the id of the job that it repeats |
| `GPUFRAC_DRIVER_DIR` | the folder of NVIDIA's `libcuda.so.1`, if it is neither on the broker's `LD_LIBRARY_PATH` nor known to `ldconfig` |

## Commands

Wrong usage exits 2 and any other failure 1, with one line on standard error.
"""  # noqa: E501


def _option(action: argparse.Action) -> tuple[str, str]:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
    assert action.help, f"{action.dest} has no help"
    return f"`{' '.join(words).strip()}`", action.help % {"default": action.default}


def _commands() -> Iterator[str]:
    (choice,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    shown: dict[tuple[tuple[str, str], ...], str] = {}
    for parser in (*choice.choices.values(), mig_parser(), pack_parser()):
        actions = (a for a in parser._actions[1:] if a.help != argparse.SUPPRESS)
        about = f"{str(parser.description).rstrip('.')}."
        about = about[0].upper() + about[1:]
        if (rows := tuple(map(_option, actions))) in shown and len(rows) > 3:
            yield f"### `{parser.prog}`\n\n{about} It takes what `{shown[rows]}` does.\n"
            continue
        shown[rows] = parser.prog
        yield f"### `{parser.prog}`\n\n{about} {parser.epilog or ''}".rstrip() + "\n"
        if rows:
            yield table(["takes", "meaning"], rows)


def _settings(kind: type[HasTraits], section: str = "") -> str:
    def row(name: str, trait: Any) -> list[str]:
        assert trait.help, f"{name} has no help"
        value = trait.default_value
        is_plain = value not in (Undefined, None, "") and not isinstance(value, list)
        return [f"`{name}`", f"`{value!r}`" if is_plain else "", trait.help.partition("\n\n")[0]]

    traits = sorted(kind.class_own_traits(config=True).items())
    own = (row(*each) for each in traits if each[0] in vars(kind))
    return table([f"`c.{section or kind.__name__}.`", "default", "meaning"], own)


def _names(package: Any) -> str:
    def row(name: str) -> list[str]:
        found, arguments = getattr(package, name), ""
        if inspect.isfunction(found):
            given = inspect.signature(found).parameters.values()
            bare = [each.replace(annotation=each.empty) for each in given]
            arguments = str(inspect.Signature(bare))
        return [f"`{name}{arguments}`", found.__doc__]

    return table([f"`{package.__name__}.`", "does"], map(row, package.__all__))


def reference() -> str:
    parts = [
        INTRODUCTION,
        *_commands(),
        f"## The magic\n\n```text\n{usage()}\n```\n",
        "## Python\n\n[From Python](../how-to/python.md) has an example.\n",
        *(_names(jupyter_gpufrac), _names(hub_spawner)),
        *("## Broker settings\n", _settings(Broker)),
        "## Hub settings\n",
        *(_settings(hub_spawner.GPUFracMixin), _settings(hub_spawner.GPUFracSlurmMixin)),
        "## Profiles\n\nA profile that has no `gpu_guarantee` or `mig_profile` has no GPU.\n",
        table(["key", "meaning"], ([f"`{name}`", about] for name, about in KEYS.items())),
        "## Server settings\n\nThese give the share of a server that no hub has started. "
        "By default it is a quarter of a GPU, with the whole GPU as its limit.\n",
        _settings(GPUFrac),
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts))


def files() -> dict[str, str]:
    """Return the text of each file, by its path in the repository."""
    return {
        "docs/reference/reference.md": reference(),
        "docs/reference/json.md": schemas.json_page(),
        "docs/reference/routes.md": schemas.routes_page(),
        "docs/reference/openapi.json": json.dumps(schemas.openapi(), indent=1) + "\n",
        "labextension/src/wire.ts": schemas.typescript(),
    }


if __name__ == "__main__":
    for name, text in files().items():
        (REPOSITORY / name).write_text(text)
