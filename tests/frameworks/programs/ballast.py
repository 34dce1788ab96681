"""GPU memory with known contents. It is filled and checked by copies alone, which are real even
where kernels compute nothing."""

import torch

BLOCK = 8 * 2**20
PAGE = 4096


class Ballast:
    """A tensor of about `size` bytes, no two pages of which are alike."""

    def __init__(self, size, device="cuda"):
        blocks = max(1, int(size) // BLOCK)
        self.tensor = torch.empty(blocks, BLOCK // 8, dtype=torch.int64, device=device)
        # Pinned buffers keep tens of gigabytes to a few seconds on a real GPU.
        self._noise = torch.randint(2**62, (BLOCK // 8,)).pin_memory()
        self._fetched = torch.empty_like(self._noise, pin_memory=True)
        for index, block in enumerate(self.tensor):
            block.copy_(self._contents(index))

    def _contents(self, index):
        self._noise[1 :: PAGE // 8] = index
        return self._noise

    def intact(self):
        return all(
            torch.equal(self._fetched.copy_(block), self._contents(index))
            for index, block in enumerate(self.tensor)
        )
