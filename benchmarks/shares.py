"""How closely compute shares are kept, by the simulated GPU's own record of who ran.

    python -m benchmarks.shares [--kernels MS...] [--loop NAME] [CASE...]

Each case has a GPU and a broker of its own. Those with long kernels run side by side.
"""

import ctypes
import io
import os
import signal
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles
from subprocess import Popen

from jupyter_gpufrac.gpu.nvml import has_driver
from jupyter_gpufrac.simulator import DRIVER_DIR

from .bench import Bench, bench, read_line, show

WORKER = Path(__file__).with_name("worker.py")
TRAINING_LOOP = Path(__file__).with_name("training_loop.py")
WARM_UP, LEAST_SECONDS, LEAST_KERNELS = 2, 10, 200
BURSTS, SIGNALS = 1000, 10

# The last words of the worker's command.
Manner = tuple[object, ...]
GREEDY: Manner = ("greedy",)
TRAINING: Manner = ("training",)  # this one runs PyTorch in place of the worker
LOOPS: dict[str, Manner] = {
    "never waits": GREEDY,
    "waits after every four": ("steps", 4, 0),
    "waits after each": ("steps", 1, 0),
    "four, then 1 ms on the CPU": ("steps", 4, 0.001),
    "four, then 5 ms on the CPU": ("steps", 4, 0.005),
    "four, then 20 ms on the CPU": ("steps", 4, 0.02),
}
LOOP_KERNEL_MS = 2


class Trial:
    def __init__(self, on: Bench, kernel: float) -> None:
        self.on, self.kernel = on, kernel
        self.workers: dict[int, Popen[str]] = {}
        os.environ["GPUFRAC_SIM"] = on.stack.environment["GPUFRAC_SIM"]
        self._busy_ns = ctypes.CDLL(str(DRIVER_DIR / "libnvidia-ml.so.1")).gpufrac_sim_busy_ns
        self._busy_ns.restype = ctypes.c_uint64

    def worker(
        self,
        under: Mapping[str, str] | None = None,
        prefix: Sequence[str] = (),
        manner: Manner = GREEDY,
    ) -> int:
        if manner == TRAINING:
            arguments: Manner = (TRAINING_LOOP,)
        else:
            arguments = ("-S", WORKER, round(self.kernel * 1e9), *manner)
        process = self.on.start([*prefix, sys.executable, *arguments], under)
        self.workers[pid := int(read_line(process))] = process
        return pid

    def notebook(self, **compute: object) -> dict[str, str]:
        return self.on.claim("0.1", **{name: str(value) for name, value in compute.items()})

    def job(self, *options: str, manner: Manner = GREEDY) -> int:
        return self.worker(prefix=("gpufrac", "run", "--gpu", "0.1", *options, "--"), manner=manner)

    def go(self, *pids: int) -> None:
        for pid in pids or self.workers:
            print(file=self.workers[pid].stdin, flush=True)

    def busy(self, pid: int) -> float:
        return float(self._busy_ns(0, pid)) / 1e9

    def shares(self, smallest: float) -> list[float]:
        """Each worker's percentage of the time on the clock."""
        self.go()
        time.sleep(WARM_UP)
        began, before = time.monotonic(), [self.busy(pid) for pid in self.workers]
        time.sleep(max(LEAST_SECONDS, LEAST_KERNELS * self.kernel / smallest))
        seconds, after = time.monotonic() - began, [self.busy(pid) for pid in self.workers]
        return [100 * (late - early) / seconds for early, late in zip(before, after, strict=True)]

    def until_it_runs(self, pid: int) -> float:
        began, before = time.monotonic(), self.busy(pid)
        while self.busy(pid) == before:
            time.sleep(0.001)
        return time.monotonic() - began


def without_us(trial: Trial) -> str:
    """one of six greedy processes, without gpufrac (of the work done)"""
    for _ in range(6):
        trial.worker()
    shares = trial.shares(1 / 6)
    return f"{shares[0] / sum(shares):.1%}"


def guaranteed(trial: Trial) -> str:
    """0.5 guaranteed, against five greedy jobs of 0.1"""
    trial.worker(trial.notebook(compute=0.5))
    for _ in range(5):
        trial.job("--compute", "0.1")
    return f"{trial.shares(0.1)[0]:.1f}%"


def fair(trial: Trial) -> str:
    """fair 0.6 : 0.3 : 0.1 (and in all)"""
    for share in (0.6, 0.3, 0.1):
        trial.worker(trial.notebook(compute=share))
    shares = trial.shares(0.1)
    return f"{' : '.join(f'{share:.1f}' for share in shares)} ({sum(shares):.1f}%)"


def strict(trial: Trial) -> str:
    """strict 0.3, alone"""
    trial.worker(trial.notebook(compute=0.3, compute_limit=0.3))
    return f"{trial.shares(0.3)[0]:.1f}%"


def tiny(trial: Trial) -> str:
    """strict 0.01, alone"""
    if trial.kernel > 0.005:
        return ""
    trial.worker(trial.notebook(compute=0.01, compute_limit=0.01))
    return f"{trial.shares(0.01)[0]:.2f}%"


def priority(trial: Trial) -> str:
    """higher priority against a greedy job (and the job, once it stops)"""
    first, job = trial.worker(trial.notebook(priority=1)), trial.job()
    share = trial.shares(1)[0]
    os.kill(first, signal.SIGKILL)
    trial.until_it_runs(job)
    began, before = time.monotonic(), trial.busy(job)
    time.sleep(WARM_UP)
    return f"{share:.1f}% ({(trial.busy(job) - before) / (time.monotonic() - began):.0%})"


def siblings(trial: Trial) -> str:
    """a claim of one process : a claim of eight"""
    trial.worker(trial.notebook(compute=0.5))
    crowded = trial.notebook(compute=0.5)
    for _ in range(8):
        trial.worker(crowded)
    alone, *eight = trial.shares(0.5)
    return f"{alone:.1f} : {sum(eight):.1f}"


def server(trial: Trial) -> str:
    """a priority server's wait, beside a greedy job"""
    pid = trial.worker(trial.notebook(priority=1), manner=("server",))
    trial.job()
    trial.go()
    waits = [1000 * float(read_line(trial.workers[pid])) for _ in range(BURSTS)]
    return f"median {median(waits):.1f} ms, p99 {quantiles(waits, n=100)[-1]:.1f} ms"


def _signalled(trial: Trial, number: int) -> str:
    claim, job, waits = trial.notebook(priority=1), trial.job(), []
    trial.go(job)
    for _ in range(SIGNALS):
        trial.go(holder := trial.worker(claim))
        before = None
        while before != (before := trial.busy(job)):  # it ran unpaced while it was alone
            time.sleep(0.2)
        os.kill(holder, number)
        waits.append(trial.until_it_runs(job))
        os.kill(holder, signal.SIGKILL)
    return f"at most {1000 * max(waits):.0f} ms"


def killed(trial: Trial) -> str:
    """the next runs after the holder is killed"""
    return _signalled(trial, signal.SIGKILL)


def stopped(trial: Trial) -> str:
    """the next runs after the holder is stopped"""
    return _signalled(trial, signal.SIGSTOP)


def loop_alone(trial: Trial, manner: Manner) -> str:
    """alone, without gpufrac"""
    trial.worker(manner=manner)
    return f"{trial.shares(1)[0]:.1f}%"


def _loop_against(trial: Trial, manner: Manner, rivals: Manner) -> str:
    trial.worker(trial.notebook(compute=0.5), manner=manner)
    for _ in range(5):
        trial.job("--compute", "0.1", manner=rivals)
    shares = trial.shares(0.1)
    return f"{shares[0]:.1f}% ({sum(shares):.1f}%)"


def loop_among_greedy(trial: Trial, manner: Manner) -> str:
    """0.5 against five greedy jobs (GPU busy)"""
    return _loop_against(trial, manner, GREEDY)


def loop_among_loops(trial: Trial, manner: Manner) -> str:
    """0.5 against five such loops (GPU busy)"""
    return _loop_against(trial, manner, manner)


def loop_beside_guarantee(trial: Trial, manner: Manner) -> str:
    """0.5 : a greedy 0.5"""
    trial.worker(trial.notebook(compute=0.5), manner=manner)
    trial.worker(trial.notebook(compute=0.5))
    return " : ".join(f"{share:.1f}" for share in trial.shares(0.5))


def loop_strict(trial: Trial, manner: Manner) -> str:
    """strict 0.3, alone"""
    trial.worker(trial.notebook(compute=0.3, compute_limit=0.3), manner=manner)
    return f"{trial.shares(0.3)[0]:.1f}%"


Case = Callable[[Trial], str]
SHARES: list[Case] = [without_us, guaranteed, fair, strict, tiny, priority, siblings]
WAITS: list[Case] = [server, killed, stopped]
LOOP_CASES = [loop_alone, loop_among_greedy, loop_among_loops, loop_beside_guarantee, loop_strict]


def run(case: Case, kernel_ms: float) -> str:
    with redirect_stdout(io.StringIO()), bench("1x4GiB") as on:
        return case(Trial(on, kernel_ms / 1000))


def run_all(cases: Sequence[Case], kernel_ms: float) -> list[str]:
    """Short kernels keep a core busy, so those cases have the machine to themselves."""
    results: list[str] = []
    at_once = len(cases) if kernel_ms >= 5 else 1
    for first in range(0, len(cases), at_once or 1):
        batch = cases[first : first + at_once]
        # A new process for each, since one can open only one simulated machine.
        with ProcessPoolExecutor(len(batch), get_context("spawn")) as pool:
            results += pool.map(run, batch, [kernel_ms] * len(batch))
    return results


def show_shares(cases: Sequence[Case], kernels_ms: Sequence[float]) -> None:
    columns = [run_all(cases, kernel) for kernel in kernels_ms]
    show(
        ["case", *(f"{kernel:g} ms kernels" for kernel in kernels_ms)],
        zip((case.__doc__ for case in cases), *columns, strict=True),
    )


def show_loops(cases: Sequence[Callable[..., str]], loops: Sequence[str]) -> None:
    rows = [
        [name, *run_all([partial(case, manner=LOOPS[name]) for case in cases], LOOP_KERNEL_MS)]
        for name in loops
    ]
    show([f"a loop of {LOOP_KERNEL_MS} ms kernels", *(str(case.__doc__) for case in cases)], rows)


def show_waits(cases: Sequence[Case]) -> None:
    show(["case", "1 ms kernels"], zip((c.__doc__ for c in cases), run_all(cases, 1), strict=True))


def main() -> None:
    names = [case.__name__ for case in (*SHARES, *LOOP_CASES, *WAITS)]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", metavar="MS", type=float, nargs="+", default=[0.1, 5, 100])
    parser.add_argument("--loop", choices=LOOPS, action="append", help="only this kind of loop")
    parser.add_argument("cases", metavar="CASE", nargs="*", help=f"only these: {', '.join(names)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"there is no case {min(unknown)!r}; choose from {', '.join(names)}")
    if has_driver():
        raise SystemExit("A real GPU keeps no exact record of who ran. Use a machine with none.")
    chosen = arguments.cases or names
    print("On simulated GPUs:")
    if shares := [case for case in SHARES if case.__name__ in chosen]:
        show_shares(shares, arguments.kernels)
    if loops := [case for case in LOOP_CASES if case.__name__ in chosen]:
        show_loops(loops, arguments.loop or list(LOOPS))
    if waits := [case for case in WAITS if case.__name__ in chosen]:
        show_waits(waits)
    print(f"The machine's load over the last minute was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
