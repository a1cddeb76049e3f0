"""See that transformers 5 does not spoil an older model as it loads it.

It empties the buffers that no checkpoint holds, and calls `_init_weights` to fill them. An older
`_init_weights` leaves them empty, and may write over weights that were loaded.
"""

from __future__ import annotations

from typing import Any, Callable

from transformers import modeling_utils

from trainfix.patches.transformers._rows.kinds import is_the_librarys
from trainfix.patches.transformers._rows.models import was_tied_unasked


def watch(model: Any) -> Callable[[], list[str]]:
    """Call it before the initialization, and its result after, for the names that are spoiled."""
    if modeling_utils.is_deepspeed_zero3_enabled() or _is_filled_by_another_rank():
        return list
    has_own_init = not all(
        is_the_librarys(module._init_weights)
        for module in model.modules()
        if isinstance(module, modeling_utils.PreTrainedModel)
    )
    empty = {
        name: (buffer, buffer._version)
        for name, buffer in model.named_non_persistent_buffers()
        if buffer.numel() and (has_own_init or not is_the_librarys(_owner_of(name, model)))
    }
    loaded = _samples_of_loaded(model) if has_own_init else {}
    untied = ["the output embedding"] if _would_be_left_untied(model) else []

    def spoiled() -> list[str]:
        unfilled = [
            name
            for name, (buffer, version) in empty.items()
            if model.get_buffer(name) is buffer and buffer._version == version
        ]
        after = _samples_of_loaded(model) if loaded else {}
        changed = [name for name, sample in loaded.items() if after.get(name, sample) != sample]
        return untied + unfilled + changed

    return spoiled


def _is_filled_by_another_rank() -> bool:
    return bool(modeling_utils.is_fsdp_enabled() and not modeling_utils.is_local_dist_rank_0())


def _would_be_left_untied(model: Any) -> bool:
    if is_the_librarys(type(model)) or not is_the_librarys(model.tie_weights):
        return False
    output: Any = model.get_output_embeddings() if was_tied_unasked(model) else None
    return hasattr(output, "weight") and not _is_loaded(output.weight)


def _is_loaded(weight: Any) -> bool:
    return getattr(weight, "_is_hf_initialized", False)


def _owner_of(name: str, model: Any) -> type:
    return type(model.get_submodule(name.rpartition(".")[0]))


def _samples_of_loaded(model: Any) -> dict[str, str]:
    """As text, in which a NaN equals itself. A write through `.data` leaves no other trace."""
    return {
        name: str(weight.detach().flatten()[-8:].tolist())
        for name, weight in model.named_parameters()
        if _is_loaded(weight) and type(weight).__name__ == "Parameter" and not weight.is_meta
    }
