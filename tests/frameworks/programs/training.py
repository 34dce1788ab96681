"""A small training loop. Run as a program, it is a batch job that fills most of its share, trains
until the file `finish` appears, and then checks its memory."""

import os
from pathlib import Path

import torch
from ballast import Ballast
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Trainer:
    def __init__(self, workers=0):
        layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()]
        self.model = nn.Sequential(*layers, nn.Linear(8 * 14 * 14, 10)).cuda()
        self.optimiser = torch.optim.Adam(self.model.parameters())
        images = TensorDataset(torch.randn(64, 3, 16, 16), torch.randint(10, (64,)))
        self.loader = DataLoader(
            images, 16, num_workers=workers, persistent_workers=workers > 0, pin_memory=True
        )

    def epoch(self):
        for images, labels in self.loader:
            self.optimiser.zero_grad()
            with torch.autocast("cuda"):
                guesses = self.model(images.cuda(non_blocking=True))
                loss = nn.functional.cross_entropy(guesses, labels.cuda(non_blocking=True))
            loss.backward()
            self.optimiser.step()
        return loss.item()


def main():
    trainer = Trainer(workers=1)
    trainer.epoch()
    data = Ballast(0.9 * torch.cuda.mem_get_info()[0])
    print("working as", os.getpid(), flush=True)
    with open("epochs", "wb", buffering=0) as epochs:  # one byte for each
        while not Path("finish").exists():
            trainer.epoch()
            epochs.write(b".")
    print("right" if data.intact() else "wrong")


if __name__ == "__main__":
    main()
