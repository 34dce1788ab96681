"""What the benchmarks share: a broker on a GPU of their own, and processes under its claims."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.local.stack import Stack, copy_tour, local_stack


@dataclass(frozen=True)
class Bench:
    stack: Stack
    broker: Client
    broker_process: psutil.Process
    exits: ExitStack

    def claim(self, size: str, **more: object) -> dict[str, str]:
        """The variables that put a process under a new claim."""
        return dict(self.broker.create_claim(size=size, **more)["environment"])

    def start(
        self, command: Sequence[object], added: Mapping[str, str] | None = None
    ) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            [str(word) for word in command],
            env=environment.extend(self.stack.environment, added or {}),
            cwd=self.stack.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.exits.enter_context(process)
        self.exits.callback(process.kill)
        return process


@contextmanager
def bench(gpus: str, *settings: str, all_gpus: bool = False) -> Iterator[Bench]:
    """On GPU 0, or with no driver on these simulated GPUs."""
    with local_stack(gpus) as stack, ExitStack() as exits:
        copy_tour(stack.folder)
        socket = str(stack.folder / "broker.sock")
        broker = stack.start_broker(socket, *["--Broker.gpus=0"] * (not all_gpus), *settings)
        children = (p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE)
        (process,) = [child for child in children if "broker" in child.cmdline()]
        print(f"On {broker.status()['gpus'][0]['name']}:")
        yield Bench(stack, broker, process, exits)


def read_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    if not (line := process.stdout.readline()):
        raise SystemExit(f"{process.args!r} ended with {process.wait()}.")
    return line.strip()


def show(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=200, markup=False).print(table)
