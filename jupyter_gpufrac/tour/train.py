"""A stand-in for a training run: it fills most of its share, works in steps, and checks the result.

gpufrac submit --gpu 0.8 -- python train.py [STEPS]
"""

import sys

from tour_gpu import Array, Gpu, expected_word

steps = range(1, int(sys.argv[1] if sys.argv[1:] else 40) + 1)
gpu = Gpu()
weights = Array(gpu, 0.9 * gpu.memory()[0])
for step in steps:
    gpu.spin(0.5)
    weights.step(step)
    print(f"step {step} of {len(steps)}", flush=True)

spots = range(0, weights.length, weights.length // 1000)
if any(weights[index] != expected_word(index, steps) for index in spots):
    sys.exit("The result is wrong.")
print(f"The result is right: checksum {weights.checksum()}.")
