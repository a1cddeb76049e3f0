"""Some embeddings, such as Gemma 3's and mBART's, multiply their output by `embed_scale`."""

from __future__ import annotations

from typing import Any


def scale_of(layer: Any) -> Any:
    """A number or a tensor, rounded as the forward pass does. None if the layer applies none."""
    import torch

    plain = torch.nn.Embedding
    if not isinstance(layer, plain) or type(layer).forward is plain.forward:
        return None
    scale = getattr(layer, "embed_scale", None)
    if isinstance(scale, torch.Tensor) and scale.numel() == 1 and not scale.is_meta:
        return scale.to(layer.weight.dtype)
    return scale if isinstance(scale, (int, float)) and scale != 1 else None
