"""The room on one GPU while a plan is being drawn up, and how more of it is made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from . import victims
from .actions import Action, ClaimAction, Park, Start, Trim, apply
from .demands import Demand, Right
from .line import line_on
from .state import Claim, Gpu, Phase, Process, Settings

# A gate allocates and frees within its grant without a word, so what it uses is known exactly only
# for a moment after a trim. Nobody is parked or refused on an older figure than this.
FRESH_FOR = 1.0


@dataclass(frozen=True)
class Clearance:
    """How a demand can be met: by whom, once these grants are trimmed. No victims means waiting."""

    stale: list[tuple[str, int]]
    victims: list[victims.Victim] | None
    held_back: bool = False  # it cannot be met now, but only because of `min_stay` or owners' turns


@dataclass
class HostRam:
    """What the machine would have left if every borrower on every card were parked."""

    spare: float


class Room:
    """Scratch paper: it lives for one call of `plan`."""

    def __init__(
        self, gpu: Gpu, claims: Iterable[Claim], settings: Settings, now: float, ram: HostRam
    ) -> None:
        self.gpu, self.settings, self.now, self.ram = gpu, settings, now, ram
        self.claims = {claim.id: claim for claim in claims}
        self.line = line_on(gpu, self.claims.values(), settings)
        self.ahead: set[int] = set()  # the processes whose demands have been looked at
        self.actions: list[Action] = []
        self._held = sum(claim.held for claim in self.claims.values())
        self._lendable: tuple[int, int] | None = None
        self._earmarked = 0  # for earlier demands, which wait for trims and parks

    @property
    def free(self) -> int:
        return self.gpu.usable - self.gpu.foreign - self._earmarked - self._held

    def _free_soon(self, claims: Iterable[Claim]) -> int:
        return self.free + self._held + self.gpu.draining - sum(c.held_after_parks for c in claims)

    def act(self, claim: str, action: ClaimAction) -> None:
        if isinstance(action, Trim) and action in self.actions:
            return
        before = self.claims[claim]
        self.claims[claim] = apply(before, action)
        self._held += self.claims[claim].held - before.held
        self.ram.spare -= max(0, self.claims[claim].to_take_back - before.to_take_back)
        self.actions.append(action)

    def start(self, claim: Claim) -> None:
        self.claims[claim.id] = claim
        self._held += claim.held
        self.ram.spare -= claim.to_take_back
        self.actions.append(Start(claim))

    def immovable(self, claim: Claim) -> int:
        """What it borrows that cannot be taken back now, as from a process under a debugger."""
        stuck = (p for p in claim.processes if p.stuck_until > self.now or not self.gpu.may_park)
        return max(0, claim.pinned + sum(p.held for p in stuck if not p.pinned) - claim.guarantee)

    def beyond_reach(self, claim: Claim, need: int) -> bool:
        """Whether the line could not make this much room for it, even once all turns had ended."""
        others = (p for c in self.claims.values() if c is not claim for p in c.processes)
        stuck = (p for p in others if p.pinned or p.stuck_until > self.now or not self.gpu.may_park)
        return self.gpu.usable - self.gpu.foreign - sum(p.held for p in stuck) < claim.held + need

    def is_stale(self, process: Process, since: float) -> bool:
        fresh_from = max(since, self.now - FRESH_FOR)
        may_have_slack = process.phase in (Phase.RUNNING, Phase.PARKING) and process.grant > 0
        return may_have_slack and process.trimmed_at < fresh_from

    def trim_stale(self, claim: Claim, processes: Iterable[Process], since: float) -> bool:
        stale = [p for p in processes if self.is_stale(p, since)]
        for process in stale:
            self.act(claim.id, Trim(process.pid))
        return bool(stale)

    def most_to_lend(self) -> int:
        """No loan above this could be made room for. It is cheap, where `clearance` is not."""
        if self._lendable is None or self._lendable[0] != len(self.actions):
            claims = self.claims.values()
            kept = (
                p.used
                for c in claims
                for p in c.processes
                if p.staying and not (c.stopping or c.may_lend(p.activity, self.now))
            )
            self._lendable = len(self.actions), sum(kept)
        return self.free + self._held + self.gpu.draining - self._lendable[1]

    def clearance(self, demand: Demand, need: int) -> Clearance:
        stale = [
            (claim.id, p.pid)
            for claim in self.claims.values()
            for p in claim.processes
            if p.staying and p.pid != demand.pid and self.is_stale(p, demand.since)
        ]
        if need <= self._free_soon(self.claims.values()):
            return Clearance([], [])
        trimmed = [_trimmed(claim, {pid for _, pid in stale}) for claim in self.claims.values()]
        shortfall = need - self._free_soon(trimmed)
        everyone = []
        if self.gpu.may_park and (self.gpu.lends or demand.right in (Right.GUARANTEE, Right.TURN)):
            everyone = victims.candidates(trimmed, demand, self.now, self.line, self.ahead)
        chosen = victims.choose((v for v in everyone if self._may_go(v, demand.right)), shortfall)
        return Clearance(
            stale, chosen, chosen is None and sum(v.size for v in everyone) >= shortfall
        )

    def _just_came(self, victim: victims.Victim) -> bool:
        return self.now - victim.moved_at < self.settings.min_stay

    def _may_go(self, victim: victims.Victim, right: Right) -> bool:
        """`min_stay` never delays a guarantee, and delays a turn only for another burster."""
        if right is Right.GUARANTEE:
            return victim.harm is not victims.Harm.GUARANTEED
        exempt = right is Right.TURN and victim.harm is not victims.Harm.BURSTER
        return exempt or not self._just_came(victim)

    def clear(self, clearance: Clearance, need: int) -> None:
        """Trim first; park only on fresh figures. Keep what comes free from later demands."""
        self._earmarked += need
        for claim, pid in clearance.stale:
            self.act(claim, Trim(pid))
        for victim in () if clearance.stale else clearance.victims or ():
            # Or a neighbour that frees and allocates in a loop would move it to and fro.
            borrowed = victim.harm in (victims.Harm.JOB, victims.Harm.BURSTER)
            rest = borrowed and self._just_came(victim)
            for action in victim.actions:
                self.act(
                    victim.claim, replace(action, rest=rest) if isinstance(action, Park) else action
                )


def _trimmed(claim: Claim, pids: set[int]) -> Claim:
    if not any(p.pid in pids and p.grant > p.used for p in claim.processes):
        return claim
    processes = (replace(p, grant=p.used) if p.pid in pids else p for p in claim.processes)
    return replace(claim, processes=tuple(processes))
