"""Takes a claim from the broker for each server, and gives it back.

The broker knows a claim by the hub, user and server name, so the hub stores nothing: a claim lasts
through a hub restart, and can be released after the hub has cleared the spawner's state.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from jupyterhub import spawner as hub
from jupyterhub.utils import maybe_future
from tornado.web import HTTPError
from traitlets import Any as AnyTrait
from traitlets import Set, Unicode, default
from traitlets.config import LoggingConfigurable

from jupyter_gpufrac.clients.http import Client, Json
from jupyter_gpufrac.clients.wire import NewClaim, Offer, Offers
from jupyter_gpufrac.clients.wording import describe_awaited
from jupyter_gpufrac.common import environment
from jupyter_gpufrac.common.share_fields import ShareRequest
from jupyter_gpufrac.common.units import format_size
from jupyter_gpufrac.errors import BadInput, BrokerAway, GPUFracError, Unavailable
from jupyter_gpufrac.hub.config import obstacle_in
from jupyter_gpufrac.hub.profiles import (
    BOOKING,
    DEFAULT_PROFILES,
    KEYS,
    Profile,
    booking_profile,
    choose,
    may_borrow,
    may_burst,
    open_to,
    parse_profiles,
)

from . import _form, _updates
from ._bars import bar_of
from ._choices import choice_from, choice_without_offer, gpus_for
from ._form import BORROW_OPTION, BROKER_AWAY, BURST_OPTION, OPTION, Form

BROKER_TIMEOUT = 3.0
NOT_MANAGED = (
    "GPU sharing is turned off, so there is no share to choose. You can start your server."
)

_updates.add_route()


def _refusal(error: GPUFracError) -> Exception:
    message = BROKER_AWAY if isinstance(error, BrokerAway) else str(error)
    refusal: Any
    if hasattr(hub, "SpawnException"):
        status = 503 if isinstance(error, Unavailable) else error.http_status
        refusal = hub.SpawnException(message, reason="gpu", status_code=status)
    else:  # before hub 6, a status of 500 or more counts towards the failures that stop the hub
        refusal = HTTPError(min(error.http_status, 409), "%s", message)
    refusal.jupyterhub_message = message
    return refusal  # type: ignore[no-any-return]


class GPUFracMixin(LoggingConfigurable):
    """Adds GPU profiles. Put it before any spawner that starts servers on the broker's machine."""

    gpu_profiles = AnyTrait(
        DEFAULT_PROFILES,
        help="The profiles that users choose from, as a list of dicts. The default offers a "
        "quarter of a GPU, half a GPU, a whole GPU and no GPU.\n\n"
        + "\n".join(f"{name}: {about}" for name, about in KEYS.items()),
    ).tag(config=True)
    gpu_pilot_groups = Set(
        Unicode(),
        help="A set of hub groups. If it is not empty, only their members get GPU profiles, and "
        "other users' servers start as if gpufrac were not there. By default everyone gets "
        "profiles.",
    ).tag(config=True)

    _gpu_environment: dict[str, str] | None = None
    _gpu_news: str | None = None  # what this spawn was given, once that is settled
    _form_updates = True  # an open form asks the hub for updates

    @default("apply_user_options")
    def _take_no_other_options(self) -> Any:
        """Or the hub would warn, at each spawn, that nobody handles our option."""
        return lambda spawner, options: None

    @property
    def _spawner(self) -> Any:
        return self

    @property
    def _base(self) -> Any:
        return super()

    @property
    def _gpu_key(self) -> str:
        return f"{self._spawner.hub.api_url} {self._spawner.user.name}/{self._spawner.name}"

    @property
    def _broker(self) -> Client:
        return Client(secret="", timeout=BROKER_TIMEOUT)

    @property
    def _hub_groups(self) -> list[str]:
        return [group.name for group in self._spawner.user.groups]

    @property
    def _is_managed(self) -> bool:
        piloted = not self.gpu_pilot_groups or self.gpu_pilot_groups & set(self._hub_groups)
        return bool(piloted) and not self._broker.is_off

    def _open_profiles(self) -> list[Profile]:
        return open_to(parse_profiles(self.gpu_profiles), self._hub_groups)

    def _request_for(self, profile: Profile) -> ShareRequest:
        bursts = may_burst(self._spawner.user_options.get(BURST_OPTION))
        return {**profile.request, "burst": bursts}

    async def _offers(self, profiles: list[Profile]) -> Offers:
        requests = [profile.request for profile in profiles]
        return await asyncio.to_thread(self._broker.offers, self._gpu_key, requests, **self._asker)

    @property
    def _asker(self) -> Json:
        return {"user": self._spawner.user.name, "groups": self._hub_groups}

    def _open_requests(self) -> list[ShareRequest]:
        """The shares up to which this user may later resize."""
        return [profile.request for profile in self._open_profiles() if profile.share]

    async def _chosen_profile(self) -> Profile:
        slug, profiles = self._spawner.user_options.get(OPTION), self._open_profiles()
        if slug == BOOKING and (booked := (await self._offers([])).get("booked")):
            profiles.append(booking_profile(booked))
        return choose(profiles, slug)

    async def get_options_form(self) -> str:
        own = await self._gpu_form() if self._is_managed else ""
        return f"{await self._base.get_options_form() or ''}{own}"

    def _last_choice(self) -> Json:
        """Return the options of this server's last start, or else of the user's latest server.

        The hub keeps them in its database, so they last through a restart.
        """
        own, servers = self._spawner.name, self._spawner.user.orm_spawners.values()
        chosen = [server for server in servers if OPTION in (server.user_options or {})]
        chosen.sort(key=lambda server: (server.name == own, server.last_activity or datetime.min))
        return dict(chosen[-1].user_options) if chosen else {}

    async def _gpu_form(self) -> str:
        if self._is_managed:
            try:
                form = await self._form_for(self._open_profiles())
            except GPUFracError as error:
                form = Form(notice=str(error))
        else:  # only a form that was already open gets here
            form = Form(notice=NOT_MANAGED)
        last, hub_url = self._last_choice(), self._spawner.hub.base_url
        try:
            bursts = may_burst(last.get(BURST_OPTION))
        except BadInput:  # the hub also saves options that were refused
            bursts = True
        updates_url = f"{hub_url}{_updates.ROUTE}" if self._form_updates else ""
        return _form.render(form, last.get(OPTION), bursts, hub_url, updates_url)

    async def _form_for(self, profiles: list[Profile]) -> Form:
        with_gpu = [profile for profile in profiles if profile.share]
        try:
            offers = await self._offers(with_gpu)
        except GPUFracError as error:
            # Every profile can still be selected, so that an outage leaves the choice as it was.
            self.log.warning("%s", error)
            notice = BROKER_AWAY if isinstance(error, BrokerAway) else str(error)
            return Form([choice_without_offer(profile) for profile in profiles], notice=notice)
        gpus, groups = offers["gpus"], self._hub_groups
        by_slug = dict(zip((p.slug for p in with_gpu), offers["offers"], strict=True))
        if booked := offers.get("booked"):
            profiles = [booking_profile(booked), *profiles]
            by_slug[BOOKING] = Offer(refusal=None, turns=False, instance=None, can_borrow=False)
        choices = [
            choice_from(profile, by_slug[profile.slug], gpus, groups)
            if profile.share
            else choice_without_offer(profile)
            for profile in profiles
        ]
        in_reach = {gpu["uuid"] for each in profiles for gpu in gpus_for(each, gpus, groups)}
        return Form(choices, [bar_of(gpu, groups, gpu["uuid"] in in_reach) for gpu in gpus])

    async def run_options_from_form(self, form_data: dict[str, list[str]]) -> Json:
        return await _with_choice(self._base.run_options_from_form, form_data)

    async def options_from_query(self, query_data: dict[str, list[str]]) -> Json:
        return await _with_choice(self._base.options_from_query, query_data)

    def get_env(self) -> dict[str, str]:
        return environment.extend(self._base.get_env(), self._gpu_environment or {})

    async def progress(self) -> AsyncIterator[Json]:
        if self._is_managed:
            yield {"progress": 10, "message": "Reserving your GPU share..."}
            while self._gpu_news is None:  # noqa: ASYNC110 (the hub ends this when the spawn ends)
                await asyncio.sleep(0.05)
            yield {"progress": 30, "message": self._gpu_news}
        async for event in self._base.progress():
            yield event

    async def start(self) -> Any:
        if not self._is_managed:
            self._gpu_news = "GPU sharing is turned off for this server."
            return await maybe_future(self._base.start())
        # The checks are here because a REST spawn skips the form, and saved options are replayed.
        try:
            claim = await self._take_claim(await self._chosen_profile())
        except GPUFracError as error:
            if isinstance(error, BrokerAway):
                self.log.warning("%s", error)
            raise _refusal(error) from None
        address = await maybe_future(self._base.start())
        if claim:
            pid = self.pid if isinstance(self, hub.LocalProcessSpawner) else None
            with suppress(GPUFracError):  # the server's own first report does the same
                await asyncio.to_thread(self._broker.confirm_claim, claim, pid)
        return address

    async def _take_claim(self, profile: Profile) -> str | None:
        if profile.share is None:
            self._gpu_environment = {
                "GPUFRAC_CLAIM": environment.NO_GPU,
                "CUDA_VISIBLE_DEVICES": "",
            }
            with suppress(GPUFracError):
                self._gpu_environment = (await self._offers([]))["without_gpu"]
                self._gpu_environment = await asyncio.to_thread(
                    self._broker.create_ticket, self._gpu_key, self._open_requests(), **self._asker
                )
            self._gpu_news = "This profile has no GPU."
            return None
        if obstacle := obstacle_in(lambda name: getattr(self, name, None)):
            raise Unavailable(
                "This hub cannot give out GPU shares. "
                f"Please show this to your administrator: {obstacle}"
            )
        claim = await asyncio.to_thread(
            self._broker.create_claim,
            **self._request_for(profile),
            key=self._gpu_key,
            **self._asker,
            profiles=self._open_requests(),
            borrow=may_borrow(self._spawner.user_options.get(BORROW_OPTION)),
            booked=profile.slug == BOOKING,
            start_timeout=self._spawner.start_timeout + self._spawner.http_timeout,
        )
        self._gpu_environment = claim["environment"]
        self._gpu_news = _news_of(claim, rounded=not profile.share.size.profile)
        return claim["id"]

    async def run_post_stop_hook(self) -> Any:
        """Unlike `stop`, this is called after a crash and after a failed start too."""
        self._gpu_environment = self._gpu_news = None
        with suppress(GPUFracError):  # the broker also ends the claim of a server that is gone
            await self._give_back()
        return await maybe_future(self._base.run_post_stop_hook())

    async def _give_back(self) -> None:
        await asyncio.to_thread(self._broker.release_claim, self._gpu_key)


def _news_of(claim: NewClaim, rounded: bool) -> str:
    """Tell the user what they have been given, while their server starts."""
    device = claim["card"]
    assert device
    where = f"{len(claim['gpus'])} GPUs" if len(claim["gpus"]) > 1 else "a GPU"
    where += f" ({device['name']})"
    news = f"{format_size(claim['guarantee'])} is yours on {where}."
    if claim["instance"]:
        ending = ", the smallest that holds your share." if rounded else "."
        return f"{news} It is a {claim['instance']['profile']} MIG instance{ending}"
    if claim["deferred"]:
        return (
            f"You are borrowing memory on {where}. You get your guarantee when the bookings "
            "before your group's have ended."
        )
    if not claim["guarantee"]:
        awaited = describe_awaited(claim) if claim["awaited"] else ""
        return f"You are borrowing memory on {where}. {awaited}".strip()
    if device["overcommit"] > 1:
        return f"{news} When the GPU is full, notebooks take turns."
    return news


async def _with_choice(parse: Any, data: dict[str, list[str]]) -> Json:
    """The other spawner's parser sees only its own fields."""
    ours = (OPTION, BURST_OPTION, BORROW_OPTION)
    options = await maybe_future(parse({key: data[key] for key in data if key not in ours}))
    own: Json = {key: data[key][0] for key in ours if data.get(key)}
    # The form names each profile for which it has offered borrowing. A query gives true or false.
    if offered := data.get(BORROW_OPTION):
        own[BORROW_OPTION] = own.get(OPTION) in offered or offered[0].lower() in (
            "true",
            "1",
            "yes",
        )
    return {**(options or {}), **own}


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class GPUFracSpawner(GPUFracMixin, hub.LocalProcessSpawner):  # type: ignore[misc]
    """JupyterHub's default spawner, with GPU profiles. Its entry point is `gpufrac`."""

    def get_state(self) -> Json:
        state: Json = super().get_state()
        return {**state, "gpufrac_boot": _boot_id()} if "pid" in state else state

    def load_state(self, state: Json) -> None:
        """Servers outlive the hub. After a reboot, a stored pid may be some other process's."""
        if state.get("gpufrac_boot", _boot_id()) != _boot_id():
            state = {key: value for key, value in state.items() if key != "pid"}
        super().load_state(state)
