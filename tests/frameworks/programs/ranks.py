"""One rank of a data-parallel job, for torchrun. All ranks train until the file `finish` appears.

Gloo adds tensors up on the host, so its sums are right even where GPU kernels compute nothing.
"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from ballast import Ballast
from torch.nn.parallel import DistributedDataParallel


def sum_over_ranks(number):
    tensor = torch.tensor([number]).cuda()
    dist.all_reduce(tensor)
    return tensor.item()


def main():
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    gpus = torch.cuda.device_count()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("gloo", Path("group").resolve().as_uri(), rank=rank, world_size=ranks)
    layer = torch.nn.Linear(256, 256).cuda()
    model = DistributedDataParallel(layer, init_sync=False)  # which would compare shapes on the GPU
    optimiser = torch.optim.SGD(model.parameters())
    data = Ballast(0.7 * torch.cuda.mem_get_info()[1] * gpus / ranks)
    while not sum_over_ranks(int(Path("finish").exists())):
        optimiser.zero_grad()
        model(torch.randn(8, 256).cuda()).sum().backward()
        optimiser.step()
        Path(f"rank-{rank}-{os.getpid()}").touch()
    intact = sum_over_ranks(int(data.intact()))
    if rank == 0:
        print(f"{intact} ranks are intact")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
