"""Writes every file that is derived from the code: python docs/generate.py"""

import argparse
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import schemas
from schemas import table, wrapped
from traitlets import HasTraits, Undefined

import hub_spawner
import jupyter_gpufrac
from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay_options import mig_parser, pack_parser
from jupyter_gpufrac.hub.profiles import KEYS
from jupyter_gpufrac.kernel.magics import usage
from jupyter_gpufrac.server.extension import GPUFrac

Options = tuple[tuple[str, str], ...]
REPOSITORY = Path(__file__).parents[1]
INTRODUCTION = """\
<!-- Written by docs/generate.py. Change the help texts in the code, and run that. -->
# Commands, functions and settings

## What is public

Everything on this page is public, and so is `jupyter_gpufrac.__version__`, the installed version.
So are [the REST API](routes.md), [the JSON keys](json.md),
[the metrics](../how-to/monitoring.md#prometheus) and
[the `GPUShare` resource](../how-to/kubernetes.md#a-guarantee). What is public keeps working in
later releases, and so does [what gpufrac stores](formats.md).

Everything else may change. That includes every module inside `jupyter_gpufrac` and `hub_spawner`,
the broker's other routes, and the text that is printed for people.

## How to write values

| Value | How to write it |
| --- | --- |
| `AMOUNT` | A fraction of a GPU's usable memory (`0.25`, `25%`, `1/4`), a size (`10GiB`, `10G`, `512MB`), or from 2 to 16 [whole GPUs](../explanation/scheduling.md#several-gpus). All units are powers of 1024. |
| `F` | A fraction from 0.001 to 1, such as `0.25`, `25%` or `1/4`. |
| `DURATION` | A length of time, such as `30m`, `1.5h` or `1h30m`. |

## Environment variables

| Variable | Meaning |
| --- | --- |
| `GPUFRAC_SOCKET` | The path of the broker's socket, for the broker and all its clients. The default is `/run/gpufrac/broker.sock` for a broker that root runs, and `/tmp/gpufrac-UID/broker.sock` for a user's own broker. Clients try the user's own first. |
| `GPUFRAC_SHOW_ALL_GPUS` | Set this to 1 to make NVML show the whole machine. By default it shows only your share. |
| `GPUFRAC_DRIVER_DIR` | The folder that has NVIDIA's `libcuda.so.1`. By default the broker searches its `LD_LIBRARY_PATH`, and the folders that `ldconfig` knows. |
| `GPUFRAC_JOB_ID` | gpufrac sets this in each job, to the job's id. |
| `GPUFRAC_ARRAY_ID`, `GPUFRAC_ARRAY_INDEX` | gpufrac sets these in each job of an array, to the array's id and the job's number in it. |
| `GPUFRAC_RERUN_OF` | gpufrac sets this in a rerun, to the id of the job that is repeated. |

## Commands

A command exits with 2 if it was typed wrongly, and with 1 after any other failure. It prints the
reason to standard error. `gpufrac --version` prints the version.
"""  # noqa: E501


def _option(action: argparse.Action) -> tuple[str, str]:
    value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
    assert action.help, f"{action.dest} has no help"
    return f"`{' '.join(words).strip()}`", action.help % {"default": action.default}


def _command(parser: argparse.ArgumentParser, shown: dict[Options, str]) -> Iterator[str]:
    """Describe one command. `shown` has the options that earlier commands have listed."""
    about = f"{str(parser.description).rstrip('.')}."
    about = about[0].upper() + about[1:]
    rows = tuple(_option(a) for a in parser._actions[1:] if a.help != argparse.SUPPRESS)
    yield f"#### `{parser.prog}`\n"
    if rows in shown and len(rows) > 3:
        yield wrapped(f"{about} It takes the same options as `{shown[rows]}`.")
    else:
        shown[rows] = parser.prog
        yield wrapped(f"{about} {parser.epilog or ''}")
        if rows:
            yield table(["Option", "Meaning"], rows)
    examples = [f"{parser.prog} {each}".rstrip() for each in getattr(parser, "examples", ())]
    if examples and examples != [parser.prog]:
        yield "\n".join(["For example:\n", "```text", *examples, "```\n"])


def _commands() -> Iterator[str]:
    shown: dict[Options, str] = {}
    for heading, commands in build_parser().groups.items():
        yield f"### {heading}\n"
        for name, parser in commands.items():
            yield from _command(parser, shown)
            if name == "replay":
                yield from _command(mig_parser(), shown)
                yield from _command(pack_parser(), shown)


def _settings(kind: type[HasTraits], section: str = "") -> str:
    def row(name: str, trait: Any) -> list[str]:
        assert trait.help, f"{name} has no help"
        value = trait.default_value
        is_plain = value not in (Undefined, None, "") and not isinstance(value, list)
        return [f"`{name}`", f"`{value!r}`" if is_plain else "", trait.help.partition("\n\n")[0]]

    traits = sorted(kind.class_own_traits(config=True).items())
    own = (row(*each) for each in traits if each[0] in vars(kind))
    return table([f"`c.{section or kind.__name__}.`", "Default", "Meaning"], own)


def _names(package: Any) -> str:
    def row(name: str) -> list[str]:
        found, arguments = getattr(package, name), ""
        if inspect.isfunction(found):
            given = inspect.signature(found).parameters.values()
            bare = [each.replace(annotation=each.empty) for each in given]
            arguments = str(inspect.Signature(bare))
        return [f"`{name}{arguments}`", found.__doc__]

    return table([f"`{package.__name__}.`", "What it does"], map(row, package.__all__))


def reference() -> str:
    parts = [
        INTRODUCTION,
        *_commands(),
        "## The magic\n\nType these in a notebook's cell.\n",
        f"```text\n{usage()}\n```\n",
        "## Python\n\n[Using gpufrac from Python](../how-to/python.md) has examples.\n",
        *(_names(jupyter_gpufrac), _names(hub_spawner)),
        "## Broker settings\n\nPut these in the file that you give to `gpufrac broker --config`.\n",
        _settings(Broker),
        "## Hub settings\n\nPut these in `jupyterhub_config.py`.\n",
        *(_settings(hub_spawner.GPUFracMixin), _settings(hub_spawner.GPUFracSlurmMixin)),
        "## Profiles\n\nA profile is a share that users can choose when they start a server.\n"
        "A profile with no `gpu_guarantee` and no `mig_profile` has no GPU.\n",
        table(["Key", "Meaning"], ([f"`{name}`", about] for name, about in KEYS.items())),
        "## Server settings\n\nThese set the share of a Jupyter server that runs without a hub.\n"
        "By default, its guarantee is a quarter of a GPU, and its limit is the whole GPU.\n",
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
