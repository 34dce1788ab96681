"""What the mixins for Slurm and Kubernetes share."""

from contextlib import suppress
from typing import Any

from jupyter_gpufrac.common.share_fields import ShareRequest
from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.hub.profiles import Profile

from ._choices import choice_without_offer
from ._form import Form
from ._spawner import GPUFracMixin


class ClusterMixin(GPUFracMixin):
    """A spawner whose servers are placed by Slurm or Kubernetes, so the hub needs no broker."""

    _form_updates = False

    def _gpu_sizes(self) -> list[int]:
        """Return the memory of the cluster's GPUs, as far as the hub knows it."""
        return []

    async def _form_for(self, profiles: list[Profile]) -> Form:
        sizes = []
        with suppress(BadInput):  # the error comes when a profile with a GPU is started
            sizes = self._gpu_sizes()
        return Form([choice_without_offer(profile, sizes) for profile in profiles])

    def _request_for(self, profile: Profile) -> ShareRequest:
        """An engine rounds a share, so a limit that only equals it is left to follow it."""
        request = super()._request_for(profile)
        if not (profile.bursts and request["burst"]):
            request.pop("limit", None)
        return request

    async def _take_claim(self, profile: Profile) -> None:
        if profile.share and profile.share.only_borrows:
            raise BadInput(
                "This profile has a guarantee of 0, which a cluster does not allow. "
                "Choose another profile, and tell your administrator."
            )
        await self._take_share(profile)
        self._gpu_news = self._gpu_news or "This profile has no GPU."

    async def start(self) -> Any:
        if not self._is_managed:
            await self._take_share(None)
        return await super().start()

    async def _take_share(self, profile: Profile | None) -> None:
        raise NotImplementedError

    async def _give_back(self) -> None:
        pass
