"""GPU memory with known contents. It is filled and checked by copies alone, which are real even
where kernels compute nothing."""

import torch

BLOCK = 8 * 2**20


class Ballast:
    """A tensor of about `size` bytes, no two blocks of which are alike."""

    def __init__(self, size, device="cuda"):
        blocks = max(1, int(size) // BLOCK)
        self.tensor = torch.empty(blocks, BLOCK // 8, dtype=torch.int64, device=device)
        self._noise = torch.randint(2**62, (BLOCK // 8,))
        for index, block in enumerate(self.tensor):
            block.copy_(self._noise + index)

    def intact(self):
        blocks = enumerate(self.tensor)
        return all(torch.equal(block.cpu(), self._noise + index) for index, block in blocks)
