from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name

FETCH = "transformers.trainer:Trainer.get_batch_samples"

patch = Patch(
    "transformers-count-gather-none",
    summary="`average_tokens_across_devices` fails at an epoch's end, and on data with no labels",
    symptoms=[CRASH],
    cause="Trainer gathers the count of labels even where there is none.",
    fix="Gathers nothing there.",
    affects=releases("transformers", since=Edge("4.46.2", FETCH, text="gather"), fixed="4.48"),
    meets=occasional("average_tokens_across_devices"),
    default_since="0.4.0",
    errors=["passed to `_gpu_gather_one`"],
    needs=["transformers-step-without-sync"],
    fingerprint=Fingerprint(FETCH, digests=["65c724a4d233", "90adf53bc1f9"]),
)


class _NoCount:
    """Trainer goes on to take its `sum().item()`."""

    def sum(self) -> _NoCount:
        return self

    def item(self) -> None:
        return None


@patch.wrap(FETCH)
def gather_only_a_count(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not self.args.average_tokens_across_devices:
        return original(self, *args, **kwargs)
    gather = self.accelerator.gather

    def unless_none(count: Any) -> Any:
        if count is not None:
            return gather(count)
        patch.trigger()
        return _NoCount()

    with override_name(vars(self.accelerator), "gather", unless_none):
        return original(self, *args, **kwargs)
