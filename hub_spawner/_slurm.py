"""Turns a profile into a request for shards. The node's Prolog makes the claim."""

import shlex
from typing import Any

from traitlets import Unicode

from jupyter_gpufrac.errors import BadInput
from jupyter_gpufrac.hub.profiles import Profile
from jupyter_gpufrac.policy.model.share import parse_amount
from jupyter_gpufrac.slurm.shares import comment_for, gres_for

from ._cluster import ClusterMixin


class GPUFracSlurmMixin(ClusterMixin):
    """Adds GPU profiles, as shards. Put it before batchspawner's SlurmSpawner."""

    gpu_memory = Unicode(
        help="The memory of the smallest GPU, such as '40GiB'. A profile that gives a size needs "
        "this, because Slurm counts fractions. With it, the form shows every profile in GiB. "
        "By default it is not set."
    ).tag(config=True)

    _gpu_options = ""

    def _gpu_sizes(self) -> list[int]:
        size = parse_amount(self.gpu_memory).size if self.gpu_memory else 0
        return [size] if size else []

    async def _take_share(self, profile: Profile | None) -> None:
        self._gpu_options = ""
        if not (profile and profile.share):
            return
        gres = gres_for(profile.share, min(self._gpu_sizes(), default=0))
        options = [
            f"--gres={','.join(filter(None, [self._spawner.req_gres, gres]))}",
            f"--comment={comment_for(self._request_for(profile))}",
        ]
        if profile.pool:
            options.append(f"--partition={profile.pool}")
        text = shlex.join(options)
        if set("{}") & set(text):
            raise BadInput(
                "This profile's gpu_pool or gpu_model contains { or }, which batchspawner cannot "
                "pass to Slurm. Choose another profile, and tell your administrator."
            )
        self._gpu_options, self._gpu_news = text, f"Asking Slurm for {gres}."

    async def submit_batch_script(self) -> Any:
        """On the command line, since a REST spawn's options can rewrite the script's."""
        spawner, usual = self._spawner, self._spawner.batch_submit_cmd
        spawner.batch_submit_cmd = f"{usual} {self._gpu_options}"
        try:
            return await self._base.submit_batch_script()
        finally:
            spawner.batch_submit_cmd = usual
