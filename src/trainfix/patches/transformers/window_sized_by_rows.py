from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._loader import loader_of

patch = Patch(
    "transformers-window-sized-by-rows",
    summary="With accumulation, Trainer skips batches at the end of each epoch",
    symptoms=[SILENT],
    cause="The size of an epoch's last window is the remainder of the rows, where it should be "
    "that of the batches. If it comes out too small, the other batches are never fetched, and the "
    "window takes no step.",
    fix="Fetches the batches that are left.",
    affects=releases("transformers", since="4.46", fixed="4.52"),
    meets=common("Trainer with accumulation", Trait.ACCUMULATION),
    default_since="0.4.0",
    unpatched="some of each epoch's last batches were skipped, and the gradients of the others "
    "were added to the next epoch's first step.",
    needs=["transformers-step-without-sync"],
    limits="The number of steps is left to `transformers-epoch-tail-dropped`. Without that, "
    "on 4.46 the short window shares a step with the next epoch's first batches.",
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer._inner_training_loop",
        digests=["a22a4bb04c91", "ad4a4e59fc86", "b1e3cdee3cb2", "bfe4f6bf8e83"],
    ),
)


@patch.wrap("transformers.trainer:Trainer.get_batch_samples")
def fetch_the_rest(
    original: Original, self: Any, epoch_iterator: Any, num_batches: int, *args: Any, **kwargs: Any
) -> Any:
    wanted = max(num_batches, _left_over(self, num_batches))
    fetched = original(self, epoch_iterator, wanted, *args, **kwargs)
    if wanted > num_batches and len(fetched[0]) > num_batches:
        patch.trigger()
    return fetched


def _left_over(trainer: Any, asked: int) -> int:
    """The batches of the epoch's last window, if that is the one which Trainer asks for."""
    from transformers.trainer_utils import has_length

    steps = trainer.args.gradient_accumulation_steps
    loader = loader_of(trainer)
    if asked >= steps or not has_length(loader) or asked != trainer.num_examples(loader) % steps:
        return 0
    return int(len(loader) % steps)
