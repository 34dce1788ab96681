"""With no broker to ask, a process can allocate only within its grant."""

from collections.abc import Container, Iterator

from .state import Phase, State


def parting_grants(state: State, linked: Container[int]) -> Iterator[tuple[int, int]]:
    """Pids, and how much more each gets: its part of its guarantee, beside what is still parked."""
    for gpu in state.gpus:
        claims = state.claims_on(gpu)
        waiting = sum(p.used for c in claims for p in c.processes if p.phase is Phase.PARKED)
        free = gpu.usable - gpu.foreign - sum(claim.held for claim in claims) - waiting
        for claim in claims:
            pids = [p.pid for p in claim.processes if p.phase is Phase.RUNNING and p.pid in linked]
            if claim.gang:  # whole GPUs are its own already
                leads = claim.reserved and claim.gpu == claim.gang[0]
                more = (claim.limit - claim.charge) * leads
            else:
                more = max(0, min(free, claim.guarantee - claim.charge)) if pids else 0
                free -= more
            yield from ((pid, more // len(pids)) for pid in pids)
