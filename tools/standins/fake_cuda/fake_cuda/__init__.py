"""Four strict CUDA devices for a CPU build of torch. See "Simulated GPUs" in docs/testing.md.

Importing this installs them. `../native/` is the part that torch's dispatcher calls.
"""

from fake_cuda import data_parallel, devices, generators, memory, nccl, streams
from fake_cuda.backend import syncs

__all__ = ["syncs"]

for _part in (devices, memory, generators, streams, data_parallel, nccl):
    _part.install()
