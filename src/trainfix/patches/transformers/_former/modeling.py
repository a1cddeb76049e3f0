"""Helpers that models' own code imports or inherits."""

from __future__ import annotations

import os
from typing import Any

import torch
from transformers import pytorch_utils


def get_parameter_dtype(parameter: Any) -> Any:
    kinds = [weight.dtype for weight in parameter.parameters()]
    kinds = kinds or [buffer.dtype for buffer in parameter.buffers()]
    return next((kind for kind in kinds if kind.is_floating_point), kinds[-1])


def get_parameter_device(parameter: Any) -> Any:
    return [*parameter.parameters(), *parameter.buffers()][0].device


def find_pruneable_heads_and_indices(
    heads: Any, n_heads: int, head_size: int, already_pruned_heads: set[int]
) -> tuple[set[int], Any]:
    """Heads keep their first numbers, while the rows are those that are left."""
    pruned = set(heads) - already_pruned_heads
    places = {head - sum(gone < head for gone in already_pruned_heads) for head in pruned}
    rows = [row for row in range(n_heads * head_size) if row // head_size not in places]
    return pruned, torch.tensor(rows, dtype=torch.long)


def prune_conv1d_layer(layer: Any, index: Any, dim: int = 1) -> Any:
    index = index.to(layer.weight.device)
    weight = layer.weight.detach().index_select(dim, index)
    pruned = pytorch_utils.Conv1D(weight.shape[1], weight.shape[0]).to(weight.device)
    pruned.load_state_dict({"weight": weight, "bias": layer.bias[index] if dim else layer.bias})
    return pruned


def prune_layer(layer: Any, index: Any, dim: int | None = None) -> Any:
    if isinstance(layer, torch.nn.Linear):
        return pytorch_utils.prune_linear_layer(layer, index, dim or 0)
    if isinstance(layer, pytorch_utils.Conv1D):
        return prune_conv1d_layer(layer, index, 1 if dim is None else dim)
    raise ValueError(f"Only Linear and Conv1D can be pruned, not {type(layer).__name__}")


def torch_int_div(tensor1: Any, tensor2: Any) -> Any:
    return torch.div(tensor1, tensor2, rounding_mode="floor")


def shard_checkpoint(
    state_dict: Any, max_shard_size: int | str = "10GB", weights_name: str = "pytorch_model.bin"
) -> tuple[dict[str, Any], Any]:
    """The shards by file name, and their index if there are several."""
    from huggingface_hub import split_torch_state_dict_into_shards
    from transformers.utils.hub import convert_file_size_to_int

    pattern = "{suffix}".join(os.path.splitext(weights_name))
    limit = convert_file_size_to_int(max_shard_size)
    split = split_torch_state_dict_into_shards(
        state_dict, filename_pattern=pattern, max_shard_size=limit
    )
    files = split.filename_to_tensors or {weights_name: []}
    shards = {file: {key: state_dict[key] for key in keys} for file, keys in files.items()}
    index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
    return shards, index if split.is_sharded else None


def top_k_top_p_filtering(
    logits: Any,
    top_k: int = 0,
    top_p: float = 1.0,
    filter_value: float = -float("inf"),
    min_tokens_to_keep: int = 1,
) -> Any:
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    filters = [TopKLogitsWarper(top_k, filter_value, min_tokens_to_keep)] if top_k > 0 else []
    if 0 <= top_p <= 1:
        filters.append(TopPLogitsWarper(top_p, filter_value, min_tokens_to_keep))
    for keep_the_likeliest in filters:
        logits = keep_the_likeliest(None, logits)
    return logits


def hide_padding(mask: Any, tgt_length: int | None) -> Any:
    """Bloom's masks are true where a token is hidden."""
    rows, length = mask.shape
    return (mask == 0).view(rows, 1, 1, length).expand(-1, -1, tgt_length or length, -1)


def hide_the_future(input_ids_shape: Any, device: Any, past_key_values_length: int) -> Any:
    rows, length = input_ids_shape
    pairs = torch.ones(length, past_key_values_length + length, dtype=torch.bool, device=device)
    return pairs.triu(past_key_values_length + 1).expand(rows, 1, -1, -1)


def get_head_mask(
    self: Any, head_mask: Any, num_hidden_layers: int, is_attention_chunked: bool = False
) -> Any:
    if head_mask is None:
        return [None] * num_hidden_layers
    by_layer = head_mask.expand(num_hidden_layers, -1) if head_mask.dim() == 1 else head_mask
    mask = (by_layer[:, None, :, None, None] if by_layer.dim() == 2 else by_layer).to(self.dtype)
    return mask[..., None] if is_attention_chunked else mask


def invert_attention_mask(self: Any, encoder_attention_mask: Any) -> Any:
    return _additive(encoder_attention_mask, self.dtype)


def get_extended_attention_mask(
    self: Any, attention_mask: Any, input_shape: Any, device: Any = None, dtype: Any = None
) -> Any:
    """Until 5.0 the third argument was the device, and from then on the dtype."""
    dtype = device if isinstance(device, torch.dtype) else dtype or self.dtype
    if attention_mask.dim() == 2 and getattr(self.config, "is_decoder", False):
        past = attention_mask.shape[1] - input_shape[1]
        future = hide_the_future(input_shape, attention_mask.device, past)[:, 0]
        attention_mask = attention_mask[:, None] * ~future
    return _additive(attention_mask, dtype)


def _additive(mask: Any, dtype: Any) -> Any:
    if mask.dim() not in (2, 3):
        raise ValueError(f"An attention mask has 2 or 3 dimensions, not {mask.dim()}")
    by_head = mask[:, None] if mask.dim() == 3 else mask[:, None, None]
    return (1.0 - by_head.to(dtype)) * torch.finfo(dtype).min
