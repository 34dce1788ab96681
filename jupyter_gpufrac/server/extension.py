"""Puts a Jupyter server under a claim, and keeps the broker told about its kernels."""

import asyncio
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path

from jupyter_server.extension.application import ExtensionApp
from jupyter_server.serverapp import ServerApp
from tornado.ioloop import IOLoop, PeriodicCallback
from traitlets import Any, Bool, Float, Unicode

from ..clients import remote
from ..clients.http import Client, Json
from ..clients.options import as_text
from ..common import environment
from ..common.timeouts import wait_for
from ..errors import BrokerAway, GPUFracError
from ..kernelspecs import keep_gate_in_kernels
from .feed import Feed
from .handlers import ROUTES
from .kernels import Kernels
from .progress import Progress

KERNEL_EVENTS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
STARTUP_FILE = str(Path(__file__).with_name("kernel_startup.py"))
DEFAULT_SHARE = ("0.25", "1")
# A new broker knows nothing of kernels, so the report is repeated: often while it matters.
REPEAT_WHILE_BUSY, REPEAT_WHILE_IDLE = 2.0, 60.0


class GPUFrac(ExtensionApp):
    name = "gpufrac"
    load_other_extensions = True

    gpu_guarantee = Any(
        help="Without a hub, the GPU memory to guarantee this server: 0.25, '25%' or '10GiB'. "
        "If neither this nor the limit is set, a quarter of a GPU, and the whole as the limit."
    ).tag(config=True)
    gpu_limit = Any(
        help="Without a hub, what this server may grow to while there is room. By default, "
        "its guarantee."
    ).tag(config=True)
    compute_guarantee = Any(
        help="Without a hub, the part of the GPU's time that this server always gets: 0.5 or '50%'."
    ).tag(config=True)
    compute_limit = Any(
        help="Without a hub, the most of the GPU's time that it may take. By default, all."
    ).tag(config=True)
    priority = Any(help="Without a hub, its priority for GPU time; 0 by default.").tag(config=True)
    gpu_model = Unicode(None, allow_none=True, help="Without a hub, words of the GPU's name.").tag(
        config=True
    )
    isolated = Bool(False, help="Without a hub, take a MIG instance that holds the guarantee.").tag(
        config=True
    )
    mig_profile = Unicode(
        None, allow_none=True, help="Without a hub, a MIG profile, in place of the guarantee."
    ).tag(config=True)
    gpu_pool = Unicode(None, allow_none=True, help="Without a hub, the pool of GPUs to use.").tag(
        config=True
    )
    idle_after = Float(
        None, min=0, allow_none=True, help="Without a hub, overrides `Broker.idle_after`."
    ).tag(config=True)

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
            return
        # Kernels and terminals inherit this process's environment.
        keep_gate_in_kernels()
        if os.environ.get("PYTHONSTARTUP") != STARTUP_FILE:
            os.environ["GPUFRAC_USER_PYTHONSTARTUP"] = os.environ.get("PYTHONSTARTUP", "")
            os.environ["PYTHONSTARTUP"] = STARTUP_FILE
        # Under a hub the spawner decides; but one that knows nothing of us, as on Binder, cannot.
        asked = self.gpu_guarantee is not None or self.mig_profile is not None or self.isolated
        wanted = asked or "JUPYTERHUB_SERVICE_PREFIX" not in os.environ
        # Under the login hook it is like any other program, unless it is told to take a share.
        login = os.environ.get("GPUFRAC_CLAIM") == environment.LOGIN
        if asked if login else wanted and "GPUFRAC_CLAIM" not in os.environ:
            self._take_claim()
        assert self.serverapp
        self._changed = asyncio.Event()
        self._feed = Feed(Kernels(self.serverapp.kernel_manager, self._changed.set))
        self.settings["gpufrac_feed"] = self._feed
        if os.environ.get("GPUFRAC_CLAIM") not in (None, environment.NO_GPU, environment.LOGIN):
            IOLoop.current().add_callback(self._follow_kernels)

    def initialize_handlers(self) -> None:
        self.handlers.extend(self._relayed or ROUTES)

    def _take_claim(self) -> None:
        size, limit = self.gpu_guarantee, self.gpu_limit
        if size is None and self.mig_profile is None:
            size, limit = DEFAULT_SHARE[0], limit or (None if self.isolated else DEFAULT_SHARE[1])
        try:
            claim = Client(timeout=3).create_claim(
                **as_text(
                    size=size,
                    limit=limit,
                    compute=self.compute_guarantee,
                    compute_limit=self.compute_limit,
                    priority=self.priority,
                    pool=self.gpu_pool,
                    model=self.gpu_model,
                    mig=self.mig_profile,
                ),
                isolated=self.isolated,
                idle_after=self.idle_after,
            )
        except GPUFracError as error:
            self.log.warning("This server's GPU use is not managed. %s", error)
            return
        os.environ.update(environment.extend(os.environ, claim["environment"]))
        if instance := claim["instance"]:
            self.log.info("This server has a MIG instance of its own, %s.", instance["profile"])
        else:
            sizes = size, limit or size
            self.log.info("This server has %s of a GPU guaranteed, and a limit of %s.", *sizes)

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
                report: list[Json] = kernels.report
                failing = await self._send(client, report, failing)
                urgent = failing or any(kernel["busy"] for kernel in report)
                with suppress(asyncio.TimeoutError):
                    await wait_for(
                        changed.wait(), min(REPEAT_WHILE_BUSY, while_idle) if urgent else while_idle
                    )
        finally:
            poller.stop()
            kernels.close()

    async def _send(self, client: Client, report: list[Json], failed_before: bool) -> bool:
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
        if answer.get("worked_at"):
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
