"""Sends a GPU tensor to a child, which overwrites it. Then waits for the file `finish`."""

import os
import time

import torch
import torch.multiprocessing
from ballast import Ballast


def child(inbox, outbox):
    tensor = inbox.get()
    tensor.copy_(tensor.cpu() + 1)
    torch.cuda.synchronize()
    outbox.put("written")


def main():
    data = Ballast(0.5 * torch.cuda.mem_get_info()[0])
    numbers = torch.arange(1000)
    shared = numbers.cuda()
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    context.Process(target=child, args=(inbox, outbox), daemon=True).start()
    inbox.put(shared)
    outbox.get()
    print("working as", os.getpid(), flush=True)
    while not os.path.exists("finish"):
        time.sleep(0.02)
    print("right" if torch.equal(shared.cpu(), numbers + 1) and data.intact() else "wrong")


if __name__ == "__main__":
    main()
