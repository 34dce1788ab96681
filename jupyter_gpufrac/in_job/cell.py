"""Runs a cell from a file, as Python runs a script, and cleans up however that ends.

The cell runs in a child process, whose main module is a small starter that calls `run`. A worker
that is started by `spawn` imports the starter again. A script would then be run from the top,
unless it had a `__main__` guard. Cells seldom have one, so such a worker gets only the definitions.
"""

from __future__ import annotations

import ast
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from ..batch import pickles
from ..clients.http import Client
from ..common import environment
from ..common.borrowed_packages import PACKAGE, offer_packages

STARTER_NAME = "_gpufrac_cell"
_STARTER = """\
def _gpufrac():
    import importlib, sys, types
    sys.modules["_gpufrac"] = package = types.ModuleType("_gpufrac")
    package.__path__ = [{package!r}]
    return importlib.import_module("_gpufrac.in_job.cell")
globals().pop("_gpufrac")().run(globals(), {source!r}, {variables!r})
"""
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def main(code: str, variables: str = "") -> None:
    """Run this code, with the variables that are in that folder."""
    signalled = []
    for number in (signal.SIGTERM, signal.SIGINT):  # the cell gets these too, and is waited for
        signal.signal(number, lambda number, _: signalled.append(number))
    with tempfile.TemporaryDirectory(prefix="gpufrac-") as folder:
        source, starter = Path(folder, "cell.py"), Path(folder, f"{STARTER_NAME}.py")
        source.write_text(code, encoding="utf-8")
        text = _STARTER.format(package=str(PACKAGE), source=str(source), variables=variables)
        starter.write_text(text, encoding="utf-8")
        exit_code = -signal.SIGTERM if signalled else subprocess.call([sys.executable, starter])
    if variables and not signalled:  # a job that has been stopped may be started again
        pickles.tidy(Client(), but_for=os.environ[environment.JOB_ID])
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)


def _is_definition(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, _DEFINITIONS)


def _has_guard(tree: ast.Module) -> bool:
    tests = (statement.test for statement in tree.body if isinstance(statement, ast.If))
    return any("'__main__'" in ast.dump(test) for test in tests)


def _give_a_shell(namespace: dict[str, Any]) -> None:
    """IPython reports a failed command and goes on, but a job must fail with it."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        def system_raw(self, cmd: str) -> None:
            self._run(cmd, None)

        system = system_raw

        def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
            from IPython.utils.text import LSString, SList

            output = self._run(cmd, subprocess.PIPE)
            return SList(output.splitlines()) if split else LSString(output)

        def _run(self, cmd: str, stdout: int | None) -> str:
            line = self.var_expand(cmd, depth=2)  # type: ignore[no-untyped-call]
            ran = subprocess.run([os.environ.get("SHELL") or "sh", "-c", line], stdout=stdout)
            if ran.returncode:
                exit_code = ran.returncode if ran.returncode > 0 else 128 - ran.returncode
                print(f"gpufrac: `{line}` ended with exit code {exit_code}", file=sys.stderr)
                sys.exit(exit_code)
            return (ran.stdout or b"").decode(errors="replace")

        def showtraceback(self, *arguments: Any, **options: Any) -> None:
            raise  # as for a script under %run

    config = Config({"HistoryManager": {"enabled": False}})
    shell = Shell.instance(user_module=sys.modules[namespace["__name__"]], config=config)
    namespace["get_ipython"] = lambda: shell


def run(namespace: dict[str, Any], source: str, variables: str) -> None:
    """Run the cell in the main module of the job's process, or of one of its workers."""
    offer_packages()
    code = Path(source).read_text(encoding="utf-8")
    tree = ast.parse(code, source)
    # `inspect` looks for source by the first of these, and `spawn` for the starter by the second.
    namespace.update(__file__=source, __spec__=ModuleSpec(STARTER_NAME, None))
    if namespace["__name__"] == "__main__":
        sys.path[:] = ["", *sys.path[1:], os.path.dirname(source)]
        sys.argv[0] = source
    if variables:
        namespace.update(pickles.read_given(Path(variables)))
    if namespace["__name__"] != "__main__" and not _has_guard(tree):
        for statement in filter(_is_definition, tree.body):
            with suppress(Exception):  # it needs something that only the job itself has computed
                alone = ast.Module([statement], [])
                exec(compile(alone, source, "exec", dont_inherit=True), namespace)
        return
    try:
        if "get_ipython()" in code:
            _give_a_shell(namespace)
        exec(compile(tree, source, "exec", dont_inherit=True), namespace)
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
