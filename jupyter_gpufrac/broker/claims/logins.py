"""Admits the claim that all of an account's logins share. It is made at their first CUDA call."""

from contextlib import suppress

from ...errors import GPUFracError, NotFound
from ...policy.admission.guarantees import gpu_to_borrow_on, sizes_on
from ...policy.admission.pools import admit_to_pool
from ...policy.admission.servers import Applicant
from ...policy.model.state import Claim, Gpu
from ..node import Node
from ..store.records import ClaimRecord
from ..system import procfs
from .admission import admit, new_claim, state_for, times_in
from .callers import Caller


def _limit_of_a_loan(node: Node, gpu: Gpu) -> int:
    profile = node.options.login
    return min(sizes_on(gpu, profile.share)[1], gpu.usable) if profile else gpu.usable


def admit_login(node: Node, caller: Caller) -> tuple[ClaimRecord | None, str]:
    """Return the claim, and what its user should hear. One that gets no guarantee still borrows."""
    if not node.options.use_gate or node.passive:
        return None, "gpufrac does not manage logins on this node now. Run `unset GPUFRAC_CLAIM`."
    profile, news = node.options.login, ""
    times = times_in(node, profile.request if profile else {}, trusted=True)
    fields = {"uid": caller.uid, "login": True, **times}
    if profile:
        try:
            claim = admit(node, profile.request, Applicant(caller.user, caller.groups), **fields)
        except GPUFracError as error:
            news = f"this login only borrows GPU memory. {error}"
        else:
            if claim.floats is None:
                node.store.update(claim, floats=procfs.is_on_the_host(caller.pid))
            return claim, ""
    state = state_for(node, None)
    if all(gpu.mig for gpu in state.gpus):
        refusal = news.partition(". ")[2] or "Use `gpufrac run --gpu AMOUNT -- COMMAND`."
        return None, f"a login cannot borrow on GPUs in MIG mode. {refusal}"
    gpu = gpu_to_borrow_on(state)
    if gpu is None:
        return None, "every GPU is being drained for maintenance. Try again later."
    limit = _limit_of_a_loan(node, gpu)
    return new_claim(node, gpu, user=caller.user, guarantee=0, limit=limit, **fields), news


def next_login(node: Node, caller: Caller) -> Claim:
    """Return the claim that a login would get if it called CUDA now. This reserves nothing."""
    state, profile = state_for(node, None), node.options.login
    if profile and not (profile.share.isolated or profile.share.only_borrows):
        with suppress(GPUFracError):
            gpus, _ = admit_to_pool(state, profile.share, profile.pool, caller.groups)
            gang = tuple(gpu.uuid for gpu in gpus) if len(gpus) > 1 else ()
            return Claim("", gpus[0].uuid, *sizes_on(gpus[0], profile.share), gang=gang)
    gpu = gpu_to_borrow_on(state)
    if gpu is None:
        raise NotFound("There is no GPU on which this login could borrow.")
    return Claim("", gpu.uuid, 0, _limit_of_a_loan(node, gpu))
