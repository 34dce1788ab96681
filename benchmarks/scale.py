"""A broker with 500 claims, each with a process, and 10,000 queued jobs on 8 GPUs; and a tenth."""

import random
import sys
import time
from collections.abc import Callable
from statistics import median, quantiles

import psutil

from jupyter_gpufrac.clients.http import Client
from jupyter_gpufrac.clients.wire import Job
from jupyter_gpufrac.common.units import format_size

from .bench import Bench, bench, read_line, show

CALLS, RESUMES = 100, 30
# Makes one CUDA call for each line, and says when it began.
IDLER = """
import ctypes, sys, time
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
print(flush=True)
for _ in sys.stdin:
    began = time.time()
    assert not cuda.cuCtxSynchronize()
    print(began, flush=True)
"""


def spread(seconds: list[float]) -> str:
    p99 = quantiles(seconds, n=100, method="inclusive")[-1]
    return f"{1000 * median(seconds):.1f} ms, {1000 * p99:.0f} ms"


def timed(call: Callable[[], object]) -> str:
    times = []
    for _ in range(CALLS):
        began = time.monotonic()
        call()
        times.append(time.monotonic() - began)
        time.sleep(0.01)
    return spread(times)


def measure(on: Bench, claims: int, jobs: int) -> dict[str, str]:
    broker, rng = on.broker, random.Random(0)
    setting = {"cwd": "/", "environment": dict(on.stack.environment), "umask": 0o022}

    def submit() -> Job:  # too large to start beside the notebooks, in one of twenty sizes
        return broker.submit(
            size=f"0.99{rng.randrange(80, 100)}", command=["true"], setting=setting
        )

    made = [broker.create_claim(size=f"1/{-(-claims // 8)}") for _ in range(claims)]
    idlers = []
    for claim in made:
        idlers.append(on.start([sys.executable, "-I", "-S", "-c", IDLER], claim["environment"]))
        read_line(idlers[-1])
    for _ in range(jobs - CALLS):
        submit()
    figures = {
        "submit a job": timed(submit),
        "read a job": timed(lambda: broker.job(str(rng.randrange(1, jobs)))),
        "read a claim": timed(lambda: broker.claim(rng.choice(made)["id"])),
        "the spawn form's offers": timed(lambda: broker.offers("", [{"size": "0.25"}] * 4)),
        "an admin's whole status": timed(lambda: broker.send("GET", "/status")),
        "the same, and parsing it in the caller": timed(broker.status),
    }
    decisions = []
    for index in rng.sample(range(claims), RESUMES):
        broker.move("park", made[index]["id"])
        print(file=idlers[index].stdin, flush=True)
        called = float(read_line(idlers[index]))
        (event,) = broker.events(limit=1)
        decisions.append(event["time"] - event["seconds"] - called)
    figures["from a call to the start of its resume"] = spread(decisions)
    began = time.monotonic()
    array = ["submit", "--gpu", "0.999", "--array", "0-999", "--", "true"]
    assert on.start([sys.executable, "-m", "jupyter_gpufrac", *array]).wait() == 0
    figures["`gpufrac submit --array 0-999`, once"] = f"{time.monotonic() - began:.2f} s"
    figures["resident"] = format_size(on.broker_process.memory_info().rss)
    figures["recovery, until every gate is back"] = f"{recover(on, broker, claims):.1f} s"
    return figures


def recover(on: Bench, broker: Client, gates: int) -> float:
    command = on.broker_process.cmdline()
    on.broker_process.kill()
    began = time.monotonic()
    process = psutil.Process(on.start(["sh", "-c", 'exec "$@" 2>/dev/null', "sh", *command]).pid)
    # Those that it listens on or has accepted bear the socket's path.
    while sum(bool(c.laddr) for c in process.net_connections("unix")) <= gates:
        time.sleep(0.1)
    broker.status()
    return time.monotonic() - began


def main() -> None:
    columns = {}
    for claims, jobs in ((50, 1000), (500, 10_000)):
        with bench("8xh100-80gb", "--Broker.idle_after=1e6", all_gpus=True) as on:
            columns[f"{claims} claims, {jobs:,} jobs"] = measure(on, claims, jobs)
    rows = next(iter(columns.values()))
    show(["median, p99", *columns], ((row, *(c[row] for c in columns.values())) for row in rows))


if __name__ == "__main__":
    main()
