"""Puts a Jupyter server under a claim, and keeps the broker told about its kernels."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from tornado.ioloop import IOLoop, PeriodicCallback
from traitlets import Any as AnyTrait
from traitlets import Bool, Float, TraitType, Unicode

from ..clients import remote
from ..clients.http import Client
from ..clients.wire_requests import KernelReport
from ..common import environment
from ..common.share_fields import FIELDS, SETTINGS, Field, Kind, read_share
from ..common.timeouts import wait_for
from ..errors import BrokerAway, GPUFracError
from ..kernelspecs import keep_gate_in_kernels
from . import handlers, job_handlers
from .feed import Feed
from .kernels import Kernels
from .progress import Progress

KERNEL_EVENTS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
STARTUP_FILE = str(Path(__file__).with_name("kernel_startup.py"))
DEFAULT_SIZE, DEFAULT_LIMIT = "0.25", "1"
_ASK_FOR_MIG = ("mig_profile", "isolated")
# A new broker knows nothing of kernels, so the report is repeated: often while it matters.
REPEAT_WHILE_BUSY, REPEAT_WHILE_IDLE = 2.0, 60.0


def _trait_for(field: Field) -> "TraitType[object, object]":
    kinds: dict[Kind, Callable[..., TraitType[Any, Any]]] = {
        Kind.FLAG: Bool,
        Kind.TEXT: partial(Unicode, None, allow_none=True),
        Kind.SECONDS: partial(Float, None, min=0, allow_none=True),
    }
    return kinds.get(field.kind, AnyTrait)(help=field.help).tag(config=True)


def _offer_packages() -> None:
    if find_spec("papermill"):
        os.environ[environment.PAPERMILLS_PYTHON] = sys.executable
    if (cloudpickle := find_spec("cloudpickle")) and cloudpickle.origin:
        os.environ[environment.CLOUDPICKLES_FOLDER] = str(Path(cloudpickle.origin).parents[1])


class GPUFrac(ExtensionApp):
    """The server extension. Its settings give the share of a server that no hub has started."""

    name = "gpufrac"
    load_other_extensions = True

    vars().update({field.setting: _trait_for(field) for field in FIELDS})

    _reporter: "asyncio.Task[None] | None" = None
    _relayed: Sequence[tuple[str, type]] = ()

    def _link_jupyter_server_extension(self, serverapp: ServerApp) -> None:
        """This comes before the server has chosen its kernel manager."""
        super()._link_jupyter_server_extension(serverapp)
        try:
            connected = Client().is_remote and "url" not in serverapp.config.get(
                "GatewayClient", ()
            )
        except GPUFracError as error:
            serverapp.log.warning("%s", error)
            return
        if connected:
            from . import gateway, relay

            self._relayed = relay.ROUTES
            serverapp.update_config(gateway.config_for(remote.saved()["server"]))

    def initialize_settings(self) -> None:
        if self._relayed:
            self.log.info("Kernels run on the hub; `gpufrac connect --undo` ends that.")
            self.settings.setdefault("page_config_data", {})["gpufracOnAHub"] = True
            return
        # Kernels and terminals inherit this process's environment.
        keep_gate_in_kernels()
        _offer_packages()
        if os.environ.get("PYTHONSTARTUP") != STARTUP_FILE:
            os.environ["GPUFRAC_USER_PYTHONSTARTUP"] = os.environ.get("PYTHONSTARTUP", "")
            os.environ["PYTHONSTARTUP"] = STARTUP_FILE
        # Under a hub the spawner decides; but one that knows nothing of us, as on Binder, cannot.
        settings = {name: getattr(self, name) for name in SETTINGS}
        asked = settings["gpu_guarantee"] is not None or any(settings[n] for n in _ASK_FOR_MIG)
        wanted = asked or "JUPYTERHUB_SERVICE_PREFIX" not in os.environ
        # Under the login hook it is like any other program, unless it is told to take a share.
        login = os.environ.get("GPUFRAC_CLAIM") == environment.LOGIN
        takes_its_own = asked if login else wanted and "GPUFRAC_CLAIM" not in os.environ
        if takes_its_own:
            self._take_claim(settings)
        assert self.serverapp
        self._changed = asyncio.Event()
        kernels = Kernels(self.serverapp.kernel_manager, self._changed.set)
        self._feed = Feed(kernels, self.serverapp.root_dir)
        self.settings["gpufrac_feed"] = self._feed
        if os.environ.get("GPUFRAC_CLAIM") not in (None, environment.NO_GPU, environment.LOGIN):
            IOLoop.current().add_callback(self._follow_kernels)
        elif environment.lacks_its_share(os.environ):
            IOLoop.current().add_callback(self._await_a_share)

    def initialize_handlers(self) -> None:
        self.handlers.extend(self._relayed or [*handlers.ROUTES, *job_handlers.ROUTES])

    def _take_claim(self, settings: dict[str, object]) -> None:
        try:
            share = read_share(settings, by="setting")
            if "size" not in share and "mig" not in share:
                share["size"] = DEFAULT_SIZE
                if not share["isolated"]:
                    share.setdefault("limit", DEFAULT_LIMIT)
            claim = Client(timeout=3).create_claim(**share)
        except GPUFracError as error:
            self.log.warning("This server's GPU use is not managed. %s", error)
            return
        os.environ.update(environment.extend(os.environ, claim["environment"]))
        if instance := claim["instance"]:
            self.log.info("This server has a MIG instance of its own, %s.", instance["profile"])
        else:
            sizes = share["size"], share.get("limit", share["size"])
            self.log.info("This server has %s of a GPU guaranteed, and a limit of %s.", *sizes)

    async def _await_a_share(self) -> None:
        """A server that starts with no GPU may be given a share at any time."""
        news = asyncio.Event()
        self._feed.listeners.add(news.set)
        self._feed.start()
        while environment.lacks_its_share(os.environ):
            await news.wait()
            news.clear()
            if self._feed.state["claim"]:
                with suppress(GPUFracError):
                    await asyncio.to_thread(Client().enter_late_share)
        self._feed.listeners.discard(news.set)
        self.log.info("This server now has a GPU share, for the kernels that start from now on.")
        self._follow_kernels()
        self._feed.kernels.reconcile()

    def _follow_kernels(self) -> None:
        assert self.serverapp
        assert self.serverapp.event_logger
        kernels, changed = self._feed.kernels, self._changed

        async def on_event(logger: object, schema_id: str, data: dict) -> None:  # type: ignore[type-arg]
            kernels.reconcile()
            watch = kernels.watches.get(data.get("kernel_id", ""))
            if watch and watch.cell and data.get("action") == "interrupt":
                watch.interrupted = True
                self._feed.announce()
                with suppress(GPUFracError):
                    await asyncio.to_thread(Client().interrupt, watch.pid)

        Progress(self._feed)
        self._feed.start()
        self.serverapp.event_logger.add_listener(schema_id=KERNEL_EVENTS, listener=on_event)
        self._reporter = asyncio.create_task(self._report(kernels, changed))

    async def _report(self, kernels: Kernels, changed: asyncio.Event) -> None:
        client, failing = Client(), False
        poller = PeriodicCallback(kernels.reconcile, 1000)  # some kernel managers emit no events
        poller.start()
        to_the_hub = float(os.environ.get("JUPYTERHUB_ACTIVITY_INTERVAL") or 0)
        while_idle = min(REPEAT_WHILE_IDLE, to_the_hub / 2 or REPEAT_WHILE_IDLE)
        try:
            while True:
                changed.clear()
                report: list[KernelReport] = kernels.report
                failing = await self._send(client, report, failing)
                urgent = failing or any(kernel["busy"] for kernel in report)
                with suppress(asyncio.TimeoutError):
                    await wait_for(
                        changed.wait(), min(REPEAT_WHILE_BUSY, while_idle) if urgent else while_idle
                    )
        finally:
            poller.stop()
            kernels.close()

    async def _send(self, client: Client, report: list[KernelReport], failed_before: bool) -> bool:
        try:
            answer = await asyncio.to_thread(client.report_kernels, report)
        except GPUFracError as error:
            if not failed_before:
                self.log.warning("Kernel activity is not being reported. %s", error)
            # Nobody can tell whether they work or wait, and a culler must not guess.
            claim = self._feed.state["claim"]
            if isinstance(error, BrokerAway) and claim and claim["processes"] and not client.is_off:
                self._note_activity(time.time())
            return True
        if answer["worked_at"]:
            self._note_activity(answer["worked_at"])
        return False

    def _note_activity(self, moment: float) -> None:
        """The server tells the hub the latest of the settings whose names end like this."""
        assert self.serverapp
        settings = self.serverapp.web_app.settings
        settings["gpufrac_last_activity"] = datetime.fromtimestamp(moment, timezone.utc)

    async def stop_extension(self) -> None:
        if self._reporter:
            self._reporter.cancel()
