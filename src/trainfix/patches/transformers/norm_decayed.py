from __future__ import annotations

import re
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

DECAYED = "transformers.trainer:Trainer.get_decay_parameter_names"
NORM_CLASS = re.compile(r"(RMS|Rms|Layer)Norm(?!Linear|MLP)")  # those are fused with matrices
LIBRARIES = ("torch.", "transformers.")

patch = Patch(
    "transformers-norm-decayed",
    summary="Trainer spares norms from weight decay, but misses some RMSNorms",
    symptoms=[SILENT],
    cause="It knows a norm by a short list of classes, and from 4.49 by a weight's name. That "
    "misses Qwen2's and Mistral's until 4.53, and names such as Mamba's `norm_f` to this day.",
    fix="Spares the weights of each RMSNorm and LayerNorm class of transformers and torch. "
    "Opt-in, because it regroups the weights, so an earlier optimizer checkpoint is refused.",
    affects=releases("transformers", since="4.38", open_through=NEWEST, untested_since="0"),
    links=["https://github.com/huggingface/transformers/issues/35927"],
    default=False,
    unpatched="weight decay shrank the weights of some norms.",
    limits="An optimizer of your own, or from a DeepSpeed config, is left alone. So is a run with "
    "no weight decay, and a norm of your own or of remote code that extends none of those classes.",
    fingerprint=Fingerprint(DECAYED, digests=["24229e0b64a9", "59d9e44cf851"]),
)


@patch.wrap(DECAYED)
def spare_every_norm(original: Original, self: Any, model: Any) -> Any:
    names = original(self, model)
    if not self.args.weight_decay:
        return names
    spared = {
        name: weight
        for path, layer in model.named_modules()
        if _is_a_norm(layer) and not any(True for _ in layer.children())
        for name, weight in layer.named_parameters(path)
    }
    if not any(spared[name].requires_grad for name in names if name in spared):
        return names
    patch.trigger()
    return [name for name in names if name not in spared]


def _is_a_norm(layer: Any) -> bool:
    known = (kind for kind in type(layer).__mro__ if kind.__module__.startswith(LIBRARIES))
    return any(NORM_CLASS.search(kind.__name__) for kind in known)
