"""Lists everything that is public, one name to a line, so that two versions can be compared."""

import argparse
import inspect
import json
import re
from pathlib import Path

import hub_spawner
import jupyter_gpufrac
from jupyter_gpufrac.broker.api.routes import PUBLIC
from jupyter_gpufrac.broker.config import Broker
from jupyter_gpufrac.cli.commands import build_parser
from jupyter_gpufrac.cli.replay_options import mig_parser, pack_parser
from jupyter_gpufrac.hub.profiles import KEYS
from jupyter_gpufrac.kernel.magics import completions
from jupyter_gpufrac.server.extension import GPUFrac


def commands():
    (choice,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for parser in (*choice.choices.values(), mig_parser(), pack_parser()):
        yield parser.prog
        for action in (a for a in parser._actions[1:] if a.help != argparse.SUPPRESS):
            for name in action.option_strings or [str(action.metavar or action.dest)]:
                yield f"{parser.prog} {name}{'' if action.nargs == 0 else ' VALUE'}"
                yield from (f"{parser.prog} {name} {value}" for value in action.choices or ())
    for verb in completions("%gpufrac ", ""):
        yield f"%gpufrac {verb}"
        if verb in ("submit", "resize"):
            yield from (f"%gpufrac {verb} {o}" for o in completions(f"%gpufrac {verb} --", "--"))


def settings():
    mixins = (hub_spawner.GPUFracMixin, hub_spawner.GPUFracSlurmMixin)
    for kind in (Broker, GPUFrac, *mixins):
        for name in kind.class_own_traits(config=True):
            if not name.startswith("log_"):
                yield f"c.{kind.__name__}.{name}"
    yield from (f"profile key {key}" for key in KEYS)


def functions():
    for package in (jupyter_gpufrac, hub_spawner):
        for name in package.__all__:
            yield f"{package.__name__}.{name}"
            found = getattr(package, name)
            parameters = inspect.signature(found).parameters if inspect.isfunction(found) else {}
            for position, each in enumerate(parameters.values()):
                where = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {position}"
                # A call that has to give an argument goes on working once that has a default.
                defaults = [] if each.default is each.empty else [repr(each.default)]
                for default in ["required", *defaults]:
                    yield f"{package.__name__}.{name}({each.name}, {where}, {default})"


def routes():
    return (f"{route.method} {route.path.replace('{id}', 'ID')}" for route in PUBLIC)


def _keys(value, path):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _keys(each, f"{path}.{key}")
            yield f"{path}.{key}"
    elif isinstance(value, list):
        for each in value:
            yield from _keys(each, f"{path}[]")


def answers(machine):
    """The machine needs an ordinary GPU of 512 MiB, and one in MIG mode."""
    broker = machine.broker(pools={"class": {"gpus": [0]}}, idle_after=600)
    client, claim = broker.client, broker.claim(0.5)
    claim.program().fill(2**20)
    broker.claim(0.1, isolated=True)
    found = {"park": claim.park(), "resume": client.move("resume", claim.id)}
    broker.let_it_plan()
    found |= {
        "status": client.status(),
        "watch": client.watch(),
        "claim": client.claim(claim.id),
        "keep": client.keep(1, claim.id),
        "resize": claim.resize(size=0.4),
        "job": client.job("1"),
        "jobs": client.own_jobs(),
        "events": client.events(),
        "usage": client.usage(),
        "drain": client.drain("0", False),
        "bookings": client.bookings(),
    }
    metrics = client.send("GET", "/metrics").decode()
    found["disable"] = client.disable()
    trace = Path(machine.folder, "trace.csv")
    trace.write_text("submit,duration,gpu\n0,60,0.5\n")
    for name, options in {"replay": [trace, "--for=1h"], "replay mig": ["mig", trace]}.items():
        found[name] = json.loads(machine.gpufrac("replay", *options, "--json").stdout)
    for name, answer in found.items():
        yield from _keys(answer, f"JSON {name}")
    for name, labels in re.findall(r"^(gpufrac_\w+)(?:\{(.*)\})? ", metrics, re.M):
        yield f"metric {name}({', '.join(sorted(re.findall(r'([a-z_]+)=', labels)))})"


def surface(machine):
    return {*commands(), *settings(), *functions(), *routes(), *answers(machine)}
