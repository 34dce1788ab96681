"""Help, versions and shell completion."""

import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

import jupyter_gpufrac
from jupyter_gpufrac.cli.commands import build_parser
from tests.support.docs import REPOSITORY

PARSER = build_parser()
COMMANDS = {name: each for group in PARSER.groups.values() for name, each in group.items()}


def gpufrac(*words):
    command = [sys.executable, "-m", "jupyter_gpufrac", *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_help_lists_each_command_under_who_uses_it():
    sections = {part.partition(":")[0]: part for part in gpufrac("--help").split("\n\n")}
    assert re.search(r"^  submit +Queue a job", sections["For jobs"], re.M)
    assert re.search(r"^  drain +Take a GPU", sections["For administrators"], re.M)


@pytest.mark.parametrize("name", [name for name in COMMANDS if COMMANDS[name].examples])
def test_every_example_is_shown_and_accepted(name):
    for example in COMMANDS[name].examples:
        assert f"gpufrac {name} {example}".rstrip() in COMMANDS[name].format_help()
        assert PARSER.parse_args([name, *shlex.split(example.partition(" > ")[0])]).module


def test_every_option_is_explained_in_a_sentence():
    helps = {(name, a.dest): a.help for name, c in COMMANDS.items() for a in c._actions[1:]}
    shown = {key: text for key, text in helps.items() if text != "==SUPPRESS=="}
    assert [key for key, text in shown.items() if not re.fullmatch(r"[A-Z].*\.", text, re.S)] == []


def test_the_version_is_the_same_everywhere(machine):
    own = jupyter_gpufrac.__version__
    assert (gpufrac("--version"), version("jupyter-gpufrac")) == (f"gpufrac {own}\n", own)
    for name in (
        "labextension/package.json",
        "deploy/helm/gpufrac/Chart.yaml",
        "deploy/tljh/pyproject.toml",
    ):
        found = re.findall(r'[vV]ersion"? ?[:=] "?(\d[\d.]+)', (REPOSITORY / name).read_text())
        assert set(found) == {own}, name
    machine.broker().claim(0.5).program().fill(2**20)
    told = f"broker is version {own}, and this command {own}. Connected gates: 1 of version {own}."
    assert told in machine.gpufrac("status").stdout


@pytest.mark.parametrize(
    ("typed", "offered"), [("su", "submit"), ("submit --arr", "--array"), ("usage --by w", "week")]
)
def test_bash_completes_commands_options_and_choices(typed, offered):
    script = gpufrac("completion", "bash")
    function = re.search(r"complete .*-F (\w+)", script)[1]
    press_tab = f"COMP_WORDS=(gpufrac {typed}); COMP_CWORD={len(typed.split())}; {function}"
    shell = f'{script}\n{press_tab}; echo "${{COMPREPLY[@]}}"'
    ran = subprocess.run(["bash"], input=shell, capture_output=True, text=True)
    assert ran.stdout.split() == [offered], ran.stderr
