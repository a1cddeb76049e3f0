"""The exact histogram, against widening the whole tensor."""

import torch

import trainfix
from tools.benchmarks.measuring import extra_megabytes, ratio, timed

trainfix.apply()
values = torch.randn(50_000_000, dtype=torch.bfloat16)
values[:100_000].histc()  # loads the code
extra = extra_megabytes(values.histc)
time = ratio(timed(values.histc), timed(lambda: values.float().histc()), 15)
print(f"{time:.2f}x time, {extra:.0f} MB extra")
