"""`diffusers.models.cross_attention`, whose classes lost the `Cross` in their names."""

from __future__ import annotations

from typing import Any

from diffusers.models import attention_processor


def __getattr__(name: str) -> Any:
    if name.startswith("LoRA"):
        raise AttributeError(name)
    return getattr(attention_processor, name.replace("CrossAtt", "Att"))
