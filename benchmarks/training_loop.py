"""An ordinary PyTorch training loop, for `benchmarks.training` and `tests/on-gpu`.

As a script it prints its pid, and trains for ever once a line comes.
"""

import os
import sys
import time
import zlib

import torch

LAYERS, CLASSES = 4, 16


class Training:
    def __init__(self, width: int = 128, batch: int = 64, device: str = "cuda") -> None:
        layers = []
        for _ in range(LAYERS):
            layers += [torch.nn.Linear(width, width), torch.nn.GELU()]
        self.model = torch.nn.Sequential(*layers, torch.nn.Linear(width, CLASSES)).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.inputs = torch.rand(batch, width).to(device)
        self.labels = torch.randint(CLASSES, (batch,)).to(device)

    def step(self) -> float:
        """Reading the loss waits for the GPU, as it does in most loops."""
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(self.inputs), self.labels)
        loss.backward()
        self.optimizer.step()
        return float(loss.item())

    def steps_until(self, end: float) -> int:
        """Trains until `time.monotonic()` is `end`, and counts the steps that ended before then."""
        steps = 0
        while True:
            self.step()
            if time.monotonic() > end:
                return steps
            steps += 1

    def digest(self) -> int:
        """A checksum of the weights, which are copied from the GPU."""
        weights = (each.detach().cpu().numpy().tobytes() for each in self.model.parameters())
        return zlib.crc32(b"".join(weights))


if __name__ == "__main__":
    training = Training()
    training.step()
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    training.steps_until(float("inf"))
