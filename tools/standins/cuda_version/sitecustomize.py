"""Give a CPU build of torch a CUDA version, for a setup.py that insists on one."""

import torch

torch.version.cuda = "0.0"
