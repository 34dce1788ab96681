"""Turns a profile into a GPUShare with the pod's name, whose claim the pod then uses."""

import asyncio
import time
from typing import Any

from jupyter_gpufrac.clients.http import Json
from jupyter_gpufrac.errors import BadInput, Unavailable
from jupyter_gpufrac.hub.profiles import Profile
from jupyter_gpufrac.kubernetes.objects import DRIVER, share_path, spec_for

from ._choices import describe_amount
from ._cluster import ClusterMixin

OPERATOR_PATIENCE = 30.0


class GPUFracKubeMixin(ClusterMixin):
    """Adds GPU profiles, as GPUShares. Put it before KubeSpawner."""

    _has_share = False

    async def _ask_cluster(self, method: str, body: Json | None = None) -> Json | None:
        from jupyter_gpufrac.kubernetes.api import Api

        name = "" if method == "POST" else self._spawner.pod_name
        path = share_path(self._spawner.namespace, name)
        return await Api(self._spawner.api.api_client).call_if_there(method, path, body)

    async def _take_share(self, profile: Profile | None) -> None:
        self._has_share = bool(profile and profile.share)
        if not (profile and profile.share):
            return
        if profile.share.isolated or profile.pool:
            raise BadInput(
                "This profile uses MIG or a gpu_pool, which gpufrac does not offer on Kubernetes. "
                "Choose another profile, and tell your administrator."
            )
        if self._spawner.enable_user_namespaces:
            await self._spawner._ensure_namespace()
        share = {
            "apiVersion": f"{DRIVER}/v1alpha1",
            "kind": "GPUShare",
            "metadata": {"name": self._spawner.pod_name},
            "spec": spec_for(self._request_for(profile)),
        }
        await self._ask_cluster("DELETE")  # which a hub that died may have left
        if not await self._ask_cluster("POST", share):
            raise Unavailable(
                "gpufrac is not installed on this cluster. "
                "Ask your administrator to install its Helm chart."
            )
        await self._await_claim()
        self._gpu_news = f"Asking Kubernetes for {describe_amount(profile.share.size, ())}."

    async def _await_claim(self) -> None:
        deadline = time.monotonic() + OPERATOR_PATIENCE
        while not (status := (await self._ask_cluster("GET") or {}).get("status")):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"gpufrac's operator did not answer within {OPERATOR_PATIENCE:.0f} seconds. "
                    "Try again, and tell your administrator if this goes on."
                )
            await asyncio.sleep(0.1)
        if status["phase"] == "Refused":
            raise Unavailable(status["message"])

    async def get_pod_manifest(self) -> Any:
        """On the finished pod, since `extra_container_config` would erase its memory limit."""
        pod = await self._base.get_pod_manifest()
        if self._has_share:
            own = {"name": "gpufrac", "resourceClaimName": self._spawner.pod_name}
            pod.spec.resource_claims = [*(pod.spec.resource_claims or ()), own]
            server = pod.spec.containers[0]
            resources = self._spawner.api.api_client.sanitize_for_serialization(server.resources)
            claims = [*(resources or {}).get("claims", ()), {"name": "gpufrac"}]
            server.resources = {**(resources or {}), "claims": claims}
        return pod

    async def _give_back(self) -> None:
        await self._ask_cluster("DELETE")
