"""Tell whether a model scores each label at the position before it."""

from __future__ import annotations

from typing import Any

_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_SCORE_IN_PLACE = ("CpmAnt", "Flaubert", "XLMWith", "XLNet")  # whatever their heads are called
_CACHED = ("PREFIX_TUNING", "CARTRIDGE")


def shifts_labels(model: Any, by_its_own_forward: bool = False) -> bool:
    """The outermost of transformers' models decides, whatever wraps or extends it.

    by_its_own_forward: only if no code but transformers' and PEFT's can have moved the logits.
    """
    from transformers import PreTrainedModel

    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if not parts or any(map(_is_given_shifted_inputs, parts)):
        return False
    classes = type(parts[0]).__mro__
    own = [kind for kind in classes if kind.__module__.startswith("transformers.models.")]
    if by_its_own_forward:
        modules = list(model.modules())
        outer = [
            type(module).forward.__module__ for module in modules[: modules.index(parts[0]) + 1]
        ]
        if not all(name.startswith(("transformers.", "peft.", "torch.")) for name in outer):
            return False
    names = [kind.__name__ for kind in own]
    return any(name.endswith(_HEADS) and not name.startswith(_SCORE_IN_PLACE) for name in names)


def has_a_prompt(model: Any) -> bool:
    """One that PEFT puts before each row, which predicts the first label. A cached one does not."""
    config: Any = getattr(model, "active_peft_config", None)
    return getattr(config, "is_prompt_learning", False) and config.peft_type not in _CACHED


def _is_given_shifted_inputs(part: Any) -> bool:
    """So is the decoder of BART and its kin, when it stands alone."""
    config, name = part.config, type(part).__name__
    is_lone_decoder = name.endswith("ForCausalLM") and hasattr(config, "decoder_layers")
    is_seq2seq = getattr(config, "is_encoder_decoder", False) and name.endswith(_HEADS)
    return bool(is_seq2seq or is_lone_decoder)
