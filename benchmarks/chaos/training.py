"""A PyTorch job for the chaos run: python training.py SEED BYTES STEPS"""

import sys

import torch
from checked import REFUSED, is_disabled  # type: ignore[import-not-found]


def train(seed: int, size: int, steps: int) -> None:
    torch.manual_seed(seed)
    on_host = torch.randint(0, 255, (size,), dtype=torch.uint8)
    on_gpu = on_host.cuda()
    model = torch.nn.Linear(64, 64).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    rows = torch.utils.data.TensorDataset(torch.randn(8 * steps, 64))
    for (batch,) in torch.utils.data.DataLoader(rows, batch_size=8, num_workers=1):
        model(batch.cuda()).sum().backward()
        optimiser.step()
        optimiser.zero_grad()
    if not torch.equal(on_gpu.cpu(), on_host):
        sys.exit("BROKEN: wrong bytes in a tensor")


print("began", flush=True)
try:
    train(*map(int, sys.argv[1:4]))
except RuntimeError as error:
    lacks_memory = "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
    if lacks_memory and is_disabled():  # nothing is guaranteed on a disabled node
        sys.exit(REFUSED)
    raise
