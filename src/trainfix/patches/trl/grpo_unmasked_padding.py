from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import Any, Mapping

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.trl._temperature import temperature_of, tempered

LOSS = "trl.trainer.grpo_trainer:GRPOTrainer.compute_loss"

patch = Patch(
    "trl-grpo-unmasked-padding",
    summary="GRPO scores completions with its prompts' padding in view, and at a temperature of 1",
    symptoms=[SILENT],
    cause="It gives the policy and the reference no attention mask, and does not divide their "
    "logits by the `temperature` at which it samples, 0.9 by default.",
    fix="Gives both the mask, and divides their logits.",
    affects=releases("trl", since="0.14", fixed="0.15"),
    meets=common("any GRPO"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/2708"],
    footing=UPDATES,
    unpatched="completions were scored under another distribution than they were drawn from.",
    limits="A subclass with its own copy of `compute_loss` is left alone. As in later releases, "
    "the model is given no positions, so one with absolute positions still counts the padding.",
    fingerprint=Fingerprint(LOSS, digests=["c4488a9e72d6"]),
)
checkpoints.keep(patch)


class _Scoring:
    """Its hooks act on the calls that score."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.prompts: Any = None  # tokenized; the trainer goes on to truncate them in place
        self.host_mask: Any = None  # their mask as the tokenizer gave it, which is free to read

    def scores(self, args: Any, kwargs: Any) -> bool:
        """`generate` names every argument, and a reward function may call either model too."""
        return self.prompts is not None and len(args) == 1 and "num_logits_to_keep" in kwargs

    def mask(self, model: Any, args: Any, kwargs: Any) -> Any:
        from torch.nn.functional import pad

        if not self.scores(args, kwargs):
            return None
        mask = self.prompts["attention_mask"]
        if self.host_mask[:, -mask.shape[1] :].all() or not patch.corrects():
            return None
        mask = mask.repeat_interleave(self.trainer.num_generations, 0)
        whole = pad(mask, (0, args[0].shape[1] - mask.shape[1]), value=1)
        return args, {"attention_mask": whole, **kwargs}

    def temper(self, model: Any, args: Any, kwargs: Any, output: Any) -> Any:
        temperature = temperature_of(self.trainer)
        if not self.scores(args, kwargs) or temperature == 1 or not patch.corrects():
            return None
        return tempered(output, temperature)


_scoring: ContextVar[_Scoring | None] = ContextVar("scoring", default=None)


@patch.wrap(LOSS)
def score_as_sampled(original: Original, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    scoring = _Scoring(self)
    with contextlib.ExitStack() as undo:
        undo.callback(_scoring.reset, _scoring.set(scoring))
        for scorer in {model, self.ref_model} - {None}:
            undo.enter_context(scorer.register_forward_pre_hook(scoring.mask, with_kwargs=True))
            undo.enter_context(scorer.register_forward_hook(scoring.temper, with_kwargs=True))
        return original(self, model, *args, **kwargs)


@patch.wrap("transformers.trainer:Trainer._prepare_inputs")
def note_the_prompts(original: Original, self: Any, inputs: Any) -> Any:
    prepared, scoring = original(self, inputs), _scoring.get()
    if scoring and scoring.prompts is None and isinstance(prepared, Mapping):
        scoring.prompts, scoring.host_mask = prepared, inputs.get("attention_mask")
    return prepared
