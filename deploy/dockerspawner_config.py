# For jupyterhub_config.py, where the broker runs on Docker's host. The image needs jupyter-gpufrac
# installed beside its JupyterLab.
import os

from docker.types import DeviceRequest
from dockerspawner import DockerSpawner

from hub_spawner import GPUFracMixin

SOCKET_DIR = os.path.dirname(os.environ.get("GPUFRAC_SOCKET", "/run/gpufrac/broker.sock"))


class GPUFracDockerSpawner(GPUFracMixin, DockerSpawner):
    pass


def host_config(spawner):
    """The claim's GPUs alone, and the gate and the socket at their paths on the host."""
    variables = spawner.get_env()
    if "GPUFRAC_CLAIM" not in variables:  # the node is observed or disabled, or this is no pilot
        return {"device_requests": [DeviceRequest(count=-1, capabilities=[["gpu"]])]}
    gates = [
        os.path.dirname(path) for path in variables.get("LD_PRELOAD", "").split(":")[:1] if path
    ]
    gpus = list(filter(None, [variables["CUDA_VISIBLE_DEVICES"]]))
    # The socket's folder, not the socket, which each new broker makes afresh.
    binds = {folder: {"bind": folder, "mode": "ro"} for folder in (SOCKET_DIR, *gates)}
    return {
        "binds": spawner.volume_binds | binds,
        "device_requests": [
            DeviceRequest(device_ids=g.split(","), capabilities=[["gpu"]]) for g in gpus
        ],
    }


c = get_config()  # noqa: F821
c.JupyterHub.spawner_class = GPUFracDockerSpawner
c.DockerSpawner.extra_host_config = host_config
# A container that is kept would start again with the environment of a claim that has ended.
c.DockerSpawner.remove = True
