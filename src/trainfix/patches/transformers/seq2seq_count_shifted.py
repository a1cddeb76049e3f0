from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, ContextManager

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.run import Run

if TYPE_CHECKING:
    from trainfix.patches.transformers._step.micro_batch import MicroBatch

patch = Patch(
    "transformers-seq2seq-count-shifted",
    summary="Trainer leaves each row's first label out of an encoder-decoder's count",
    symptoms=[SILENT],
    cause="It takes every `ForConditionalGeneration` head to shift its labels, as causal ones do.",
    fix="Counts all of an encoder-decoder's labels.",
    affects=releases("transformers", since="5.10", fixed="5.15"),
    meets=occasional("an encoder-decoder under Trainer", Trait.TRANSFORMERS),
    shows_as=[FindingKind.MISCOUNTED],
    default_since="0.4.0",
    unpatched="the loss and its gradients were too large, by one part in the length of a target.",
    limits="An `evaluate()` outside `train()` still gives that loss.",
    fingerprint=Fingerprint("transformers.trainer:Trainer.__init__", digests=["b95ed49f2056"]),
)


def _counting_every_label(run: Run) -> ContextManager[None]:
    trainer = run.trainer
    config = getattr(trainer.accelerator.unwrap_model(trainer.model), "config", None)
    if not (getattr(config, "is_encoder_decoder", False) and trainer._loss_shifts_labels):
        return contextlib.nullcontext()
    run.at_backward.append(_notice_the_count)
    return override_name(vars(trainer), "_loss_shifts_labels", False)


def _notice_the_count(micro: MicroBatch) -> bool:
    if micro.verdict.uses_the_count:
        patch.trigger()
    return False


owner.join(patch, around_run=_counting_every_label)
