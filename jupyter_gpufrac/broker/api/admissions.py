"""Routes that make and release the claims of notebook servers and logins."""

import os
from contextlib import suppress

from ...clients import wire, wire_requests
from ...common import environment
from ...common.share_fields import read_share
from ...errors import GPUFracError, Unavailable
from ...policy.admission.servers import Applicant, booked_amount
from ..claims.admission import Way, admit_server, placement_for, state_for
from ..gate.files import environment_of, newest
from ..system import clock, procfs
from .base import ASK_THE_HUB, Handler
from .views.claims import own_claim_view
from .views.gpus import gpu_views, slot_view


class Offers(Handler):
    """Serves `POST /offers`."""

    def post(self) -> None:
        self.caller.require_admin(ASK_THE_HUB)
        node, asked = self.node, self.body(wire_requests.Ask)
        who = Applicant(asked["user"] or "", asked["groups"] or (), asked["key"])
        state = state_for(node, node.store.claim_by_key(who.key))

        def can_borrow(share: dict[str, object]) -> bool:
            with suppress(GPUFracError):
                return placement_for(node, state, read_share(share), who, Way.BORROWING).borrows
            return False

        def offer(share: dict[str, object]) -> wire.Offer:
            try:
                found = placement_for(node, state, read_share(share), who)
            except GPUFracError as error:
                refusal, borrow = str(error), can_borrow(share)
                return {"refusal": refusal, "turns": False, "instance": None, "can_borrow": borrow}
            gpus = found.admission.gpus
            turns = len(gpus) == 1 and gpus[0].overcommit > 1 and not found.borrows
            instance = slot_view(found.slot) if found.slot else None
            return {"refusal": None, "turns": turns, "instance": instance, "can_borrow": False}

        offers = wire.Offers(
            gpus=gpu_views(node, state),
            offers=[offer(share) for share in asked["shares"]],
            without_gpu=environment_of(None, node.options),
            booked=booked_amount(state, who),
        )
        self.answer(offers)


class Claims(Handler):
    """Serves `POST /claims`."""

    async def post(self) -> None:
        """With `start_timeout` it is for a server yet to start; without, for the caller itself."""
        node, caller, asked = self.node, self.caller, self.body(wire_requests.Admit)
        timeout, groups = asked["start_timeout"], asked["groups"]
        for_the_hub = asked["key"], asked["user"], groups, timeout, asked["profiles"]
        if any(value is not None for value in for_the_hub):
            caller.require_admin(ASK_THE_HUB)
        groups = list(caller.groups) if groups is None else groups
        claim = await admit_server(
            node,
            caller,
            self.share_request(),
            Applicant(asked["user"] or caller.user, groups, asked["key"] or ""),
            given_up=lambda: self.gone,
            way=Way.BOOKED
            if asked["booked"]
            else Way.OR_BORROWING
            if asked["borrow"]
            else Way.GUARANTEED,
            profiles=[read_share(profile) for profile in asked["profiles"] or ()],
            bursts=asked["burst"] is not False,
            uid=caller.uid if timeout is None else None,
            owner=procfs.identity(caller.pid) if timeout is None else None,
            expires=None if timeout is None else clock.now() + timeout,
        )
        variables = environment_of(claim, node.options)
        self.answer(wire.NewClaim(**own_claim_view(node, claim), environment=variables))

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.node.signals.wake()


class Tickets(Handler):
    """Serves `POST /tickets`."""

    def post(self) -> None:
        self.caller.require_admin(ASK_THE_HUB)
        node, asked = self.node, self.body(wire_requests.Ask)
        variables = environment_of(None, node.options)
        if replaced := node.store.claim_by_key(asked["key"]):
            node.store.end_claim(replaced)
        profiles = [read_share(profile) for profile in asked["shares"]]
        user, groups = asked["user"] or self.caller.user, asked["groups"] or []
        ticket = node.store.add_ticket(asked["key"], user=user, groups=groups, profiles=profiles)
        self.answer(wire.Variables(environment=variables | {environment.TICKET: ticket.secret}))


class Login(Handler):
    """Serves `GET /login`."""

    def get(self) -> None:
        options = self.node.options
        if options.observes or not options.use_gate:
            raise Unavailable(
                "The login hook works only when the broker has mode 'manage' and use_gate on. "
                "Restart the broker with those settings."
            )
        # A login's GPUs are not known before its first CUDA call, but their numbers are.
        count = options.login.share.size.count if options.login else 1
        mask, gate = ",".join(map(str, range(count))), newest(options.gate)
        added = environment.for_claim(os.environ, options.socket, environment.LOGIN, mask, gate)
        self.answer(wire.Variables(environment=added))


class Release(Handler):
    """Serves `POST /release`."""

    def post(self) -> None:
        self.caller.require_admin("Stop your server to give up its share.")
        key = self.body(wire_requests.Release)["key"]
        self.node.store.drop_ticket(key)
        if claim := self.node.store.claim_by_key(key):
            self.node.store.end_claim(claim)
        self.answer({})
