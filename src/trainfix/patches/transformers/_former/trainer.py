"""Trainer's private methods, and names that its subclasses import."""

from __future__ import annotations

import enum
from typing import Any

import torch
from transformers import pytorch_utils, trainer_pt_utils, trainer_utils

# The classes that added themselves to the list of layers without weight decay, until 4.53.
_NORMS = {
    *("ChameleonRMSNorm", "GraniteMoeRMSNorm", "IdeficsRMSNorm", "LlamaRMSNorm", "LongT5LayerNorm"),
    *("MoshiRMSNorm", "NemotronLayerNorm1P", "OlmoeRMSNorm", "Pix2StructLayerNorm", "T5LayerNorm"),
    *("Pop2PianoLayerNorm", "RecurrentGemmaRMSNorm", "SwitchTransformersLayerNorm", "ZambaRMSNorm"),
}


class _Listed(type):
    def __instancecheck__(cls, module: object) -> bool:
        is_listed = isinstance(module, tuple(pytorch_utils.ALL_LAYERNORM_LAYERS))
        return is_listed or any(kind.__name__ in _NORMS for kind in type(module).__mro__)


class ModelsNorm(metaclass=_Listed):
    """Stands for those classes, without importing their models."""


ALL_LAYERNORM_LAYERS = [torch.nn.LayerNorm, ModelsNorm]


class ShardedDDPOption(str, enum.Enum):
    SIMPLE = "simple"
    ZERO_DP_2 = "zero_dp_2"
    ZERO_DP_3 = "zero_dp_3"
    OFFLOAD = "offload"
    AUTO_WRAP = "auto_wrap"


def pad_across_processes(self: Any, tensor: Any, pad_index: int = -100) -> Any:
    return self.accelerator.pad_across_processes(tensor, dim=1, pad_index=pad_index)


def nested_gather(self: Any, tensors: Any, name: str | None = None) -> Any:
    return trainer_pt_utils.nested_gather(tensors, self.args.parallel_mode, name)


def rotate_checkpoints(self: Any, use_mtime: bool = False, output_dir: Any = None) -> None:
    limit, best = self.args.save_total_limit, self.state.best_model_checkpoint
    trainer_utils.rotate_checkpoints(output_dir, limit, best, use_mtime)


def sorted_checkpoints(
    self: Any,
    output_dir: Any = None,
    checkpoint_prefix: str = "checkpoint",
    use_mtime: bool = False,
) -> Any:
    best = self.state.best_model_checkpoint
    return trainer_utils.sort_checkpoints(output_dir, checkpoint_prefix, use_mtime, best)
