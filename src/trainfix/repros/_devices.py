from __future__ import annotations

import torch


def placed(tensor: torch.Tensor) -> torch.Tensor:
    """On a GPU, where there is one."""
    return tensor.cuda() if torch.cuda.is_available() else tensor
