"""Starts the broker's parts, and stops them without leaving a move half done."""

import asyncio
import fcntl
import gc
import os
import re
import resource
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_unix_socket

from ..clients.http import MAX_REQUEST
from ..errors import GPUFracError, Unavailable
from . import maintenance
from .announcer import announce_ended_jobs
from .api.server import Server, application, tcp_application
from .claims import bookings
from .config import Broker
from .devices.discovery import put_in_pools, watch_gpus
from .gate import files
from .maintenance import bring_all_back, report
from .node import Node
from .parking.blocked_calls import BlockedCalls
from .reconcile import Reconciler
from .settings import Options
from .store.ledger import Ledger
from .store.records import JobRecord, ProcessRecord
from .store.store import Store
from .system import clock, peers, procfs
from .system.log import log
from .system.os_signals import on_signal
from .system.tasks import finish_tasks

STOP_PATIENCE = 120.0
Loop = Callable[[], Coroutine[None, None, None]]


def main(arguments: list[str], rescue: bool = False) -> None:
    """Run a broker until it is told to stop, or until its rescue has ended."""
    broker = Broker()
    options = broker.read(arguments)
    # One descriptor for each gate; the usual soft limit is 1024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The broker makes few cycles, and a search for them through a long queue holds up every call.
    gc.set_threshold(20_000, 20, 100)
    broker.log.debug("The broker is starting")  # traitlets sets the log up when it is first used
    asyncio.run(_serve(replace(options, rescue=rescue), arguments))


def _take_state_dir(folder: Path, stack: ExitStack) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = stack.enter_context((folder / "broker.lock").open("w"))
        os.fchmod(lock.fileno(), 0o600)
        if os.geteuid() == 0:  # users reach the gates through it; all else in it is closed to them
            folder.chmod(folder.stat().st_mode | 0o011)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Unavailable(f"Another broker is using {folder}. Stop it first.") from None
    except OSError as error:
        raise GPUFracError(
            f"Cannot keep state in {folder} ({error.strerror}). Choose another Broker.state_dir."
        ) from None


def check_socket_is_free(path: str) -> None:
    """Refuse if a broker already listens at this path."""
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.connect(path)
        raise Unavailable(
            f"A broker is already running at {path}. Use that one, stop it, or set GPUFRAC_SOCKET "
            "to another path."
        )


def _may_serve_everyone(options: Options) -> bool:
    """Only a root broker may, and only if it can tell users apart. Others serve their own user."""
    trust = peers.try_a_caller()
    if not (trust.pid or options.observes):
        raise Unavailable(
            f"{peers.WRONG_PID}, so the broker cannot tell its callers apart. {peers.REMEDY}"
        )
    if os.geteuid() != 0:
        return False
    if not (trust.pid and trust.uid):
        log.error("ONLY ROOT CAN USE THIS BROKER. %s. %s", peers.WRONG_UID, peers.REMEDY)
    return trust.pid and trust.uid


def _listen(path: str, for_everyone: bool) -> socket.socket:
    root, folder = os.geteuid() == 0, Path(path).parent
    try:
        if not folder.exists():
            folder.mkdir(parents=True)
            folder.chmod(0o755 if root else 0o700)
        if folder.stat().st_uid not in (0, os.geteuid()):
            raise ValueError("its folder belongs to another user")
        return bind_unix_socket(path, 0o666 if for_everyone else 0o600, backlog=1024)
    except (OSError, ValueError) as error:
        raise GPUFracError(
            f"Cannot listen at {path} ({error}). Set GPUFRAC_SOCKET to another path."
        ) from None


def _tell_systemd() -> None:
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(b"READY=1", re.sub("^@", "\0", address))


def _serve_tcp(node: Node) -> None:
    port = node.options.metrics_port
    if not port:
        return
    try:
        limits = {"max_body_size": 2**16, "body_timeout": 30, "idle_connection_timeout": 30}
        HTTPServer(tcp_application(node), **limits).listen(port, node.options.metrics_ip)
    except OSError as error:
        raise GPUFracError(
            f"Cannot serve metrics at {node.options.metrics_ip} port {port} ({error.strerror}). "
            "Choose another Broker.metrics_port or metrics_ip."
        ) from None


def _require_nothing_managed(ledger: Ledger) -> None:
    living = any(procfs.alive(process.id) for process in ledger.load(ProcessRecord))
    if living or not all(job.ended for job in ledger.load(JobRecord)):
        raise Unavailable(
            "The broker cannot start in mode 'observe', because its records still list managed "
            "processes or jobs. Start it in mode 'manage', and run `gpufrac disable`. Use of the "
            "GPUs is then still recorded."
        )


def _reload(node: Node, arguments: list[str]) -> None:
    """Read the settings again, and take the quotas and the pools from them."""
    try:
        fresh = Broker().read(arguments).reloadable
        bookings.check_pools(node, fresh.pools)
        put_in_pools(node.gpus.values(), fresh.pools, node.options)
    except GPUFracError as error:
        log.error("THE SETTINGS WERE NOT RELOADED, and the old ones still apply. %s", error)
        return
    node.options.reloadable.quotas, node.options.reloadable.pools = fresh.quotas, fresh.pools
    log.info("The quotas and the pools have been reloaded. Other settings need a restart.")
    node.signals.tell_everyone()
    node.signals.wake()


async def _serve(options: Options, arguments: list[str]) -> None:
    asked_to_reload = asyncio.Event()  # from the very start, since SIGHUP would otherwise kill us
    on_signal(signal.SIGHUP, asked_to_reload.set)
    check_socket_is_free(options.socket)
    for_everyone = _may_serve_everyone(options)
    with ExitStack() as stack:
        _take_state_dir(options.state_dir, stack)
        clock.share_with_other_brokers(options.state_dir)
        ledger = Ledger(options.state_dir / "ledger.sqlite")
        stack.callback(ledger.close)
        if options.observes:
            _require_nothing_managed(ledger)
        else:
            options = replace(options, gate=files.install(options.state_dir, options.socket))
        store = Store(ledger)
        gpus, gate_works = await watch_gpus(options, store)
        if options.use_gate and not gate_works:
            options = replace(options, use_gate=False, park_ungated=False)
        node = Node.of(options, store, gpus)
        try:
            await node.mover.start()
            await _run(node, for_everyone, partial(_reload_when, asked_to_reload, node, arguments))
        finally:
            await finish_tasks(STOP_PATIENCE)
            await node.mover.stop()


async def _reload_when(asked: asyncio.Event, node: Node, arguments: list[str]) -> None:
    while await asked.wait():
        asked.clear()
        _reload(node, arguments)


async def _run(node: Node, for_everyone: bool, reloading: Loop) -> None:
    reconciler = Reconciler(node)
    bookings.review(node)
    maintenance.apply(node)
    await reconciler.observe()
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        on_signal(number, stopping.set)
    on_signal(signal.SIGCHLD, node.signals.wake)
    server = Server(
        application(node),
        max_body_size=MAX_REQUEST,
        body_timeout=30,
        idle_connection_timeout=30,
    )
    _serve_tcp(node)
    server.add_socket(_listen(node.options.socket, for_everyone))
    maintenance.mark(node, node.passive)
    log.info("Listening at %s", node.options.socket)
    _tell_systemd()
    if node.passive:
        log.warning("This broker only observes. It gives out no shares, and starts no jobs.")
    loops = [reconciler.run, reconciler.watch_compute, BlockedCalls(node.store).watch, reloading]
    if not node.options.observes:
        loops.append(reconciler.watch_driver)
    if not node.options.rescue:
        loops.append(partial(announce_ended_jobs, node))
    tasks = [asyncio.create_task(run()) for run in loops]
    if node.options.rescue:
        tasks.append(asyncio.create_task(bring_all_back(node)))
        tasks[-1].add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    node.signals.stopping = True
    for task in tasks:
        task.cancel()
    server.stop()
    with suppress(OSError):
        os.unlink(node.options.socket)
    await finish_tasks(STOP_PATIENCE)
    node.history.store()
    await server.close_all_connections()
    parked = sum(process.phase.value == "parked" for process in node.store.processes.values())
    if node.options.rescue:
        return report(node)
    log.info(
        "The broker has stopped. %d parked processes are waiting for it to start again.", parked
    )
