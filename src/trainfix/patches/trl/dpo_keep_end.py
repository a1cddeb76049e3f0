from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

FORWARD = "trl.trainer.dpo_trainer:DPOTrainer.concatenated_forward"

patch = Patch(
    "trl-dpo-keep-end",
    summary="One long row makes DPO cut the start off the short rows of its batch",
    symptoms=[SILENT],
    cause="With `keep_end`, the default, rows are moved to the left and the batch's last "
    "`max_length` columns are kept. For a short row those hold its tail, or only padding.",
    fix="Keeps the last `max_length` tokens of each row.",
    affects=releases("trl", since="0.14", fixed="0.18"),
    meets=occasional("DPO with rows over max_length"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/issues/3382"],
    unpatched="rows lost tokens that fitted, whenever a longer row of their batch was truncated.",
    limits="A subclass with its own copy of `concatenated_forward` is left alone. Reference "
    "log-probabilities that were stored without trainfix must be computed again.",
    fingerprint=Fingerprint(FORWARD, digests=["2c46336b5b01", "a9e456d36bac"]),
)
_keeping: ContextVar[int | None] = ContextVar("keeping", default=None)


@patch.wrap(FORWARD)
def note_the_length(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    keeps_end = self.truncation_mode == "keep_end" and not self.is_encoder_decoder
    token = _keeping.set(self.max_length if keeps_end else None)
    try:
        return original(self, *args, **kwargs)
    finally:
        _keeping.reset(token)


@patch.wrap("trl.trainer.utils:flush_left")
def keep_each_end(original: Original, mask: Any, *tensors: Any) -> Any:
    """The trainer truncates what this returns, so a batch that fits by then stays as it is."""
    import torch

    flushed, length = original(mask, *tensors), _keeping.get()
    if not length or len(tensors) != 2:
        return flushed
    _keeping.set(None)  # a later call is the model's own
    width = flushed[0].shape[1]
    if width <= length:
        return flushed
    columns = torch.arange(width, device=mask.device)
    ends = (flushed[0].bool() * (columns + 1)).amax(1, keepdim=True)
    kept = (ends - length).clamp(min=0) + columns[:length]
    attended, tokens, scored = (tensor.gather(1, kept) for tensor in flushed)
    if not patch.triggered and ((ends < width).any() | scored[:, 0].any()):
        patch.trigger()
    scored[:, 0] = 0  # its context is gone, and the trainer would predict it from the row's end
    return attended, tokens, scored
