from __future__ import annotations

import itertools
from typing import Any, Iterator

from trainfix.core import footing
from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._footing import accelerate, marks, owner, trainer
from trainfix.patches._overrides import override_name

HOME = "peft.optimizers.lorafa"
SCALES = "_trainfix_scales"  # on the optimizer
MARKER = f"{marks.PREFIX}scales_each_layer"  # in its group, which a loaded state replaces

patch = Patch(
    "peft-lorafa-scaling",
    summary="LoRA-FA's optimizer uses one scale for all layers, whatever their own rank and alpha",
    symptoms=[SILENT],
    cause="It divides each gradient by the square of `lora_alpha / r` as they were passed to it. "
    "Adam cancels that only while the gradient is far above `eps`.",
    fix="Gives each layer the `eps` that makes its update that of its own scale. The saved moments "
    "mean what they mean to PEFT alone.",
    affects=releases("peft", since="0.16", fixed="0.20"),
    meets=rare("LoRA-FA with several ranks or alphas"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/pull/3315"],
    footing=footing.UPDATES,
    unpatched="LoRA-FA scaled some layers' gradients by another layer's rank and alpha.",
    limits="A group that the script adds, or whose `scaling_factor` it changes, is left alone. So "
    "is a layer with several adapters.",
    fingerprint=Fingerprint(f"{HOME}:create_lorafa_optimizer", digests=["bac90471ceeb"]),
)
trainer.keep(patch)
accelerate.keep(patch)
marks.keep(patch)


class _Scales:
    """Each layer's, by its weights' names, where it is not the one that the group was given."""

    def __init__(self, model: Any, shared: float) -> None:
        self.shared = shared
        self.is_on: bool | None = None
        self.own = {
            name: float(scale)
            for path, layer in model.named_modules()
            if hasattr(layer, "lora_A") and len(layer.scaling) == 1
            for scale in layer.scaling.values()
            for name, _ in layer.named_parameters(path)
            if scale not in (0, shared)
        }

    def split(self, group: dict[str, Any]) -> Iterator[dict[str, Any]]:
        pairs = zip(group["names"], group["params"])
        for scale, run in itertools.groupby(pairs, lambda item: self._scale_of(item[0])):
            names, weights = zip(*run)
            eps = group["eps"] * (scale / self.shared) ** 2
            yield {**group, "names": names, "params": weights, "eps": eps}

    def _scale_of(self, name: str) -> float:
        return self.own.get(name, self.shared) if "lora" in name else self.shared


@patch.wrap(f"{HOME}:create_lorafa_optimizer")
def note_the_scales(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    optimizer = original(model, *args, **kwargs)
    group = optimizer.param_groups[0]
    scales = _Scales(model, group["scaling_factor"])
    if scales.own:
        setattr(optimizer, SCALES, scales)
        if patch.is_on():
            group[MARKER] = True
    return optimizer


@patch.wrap(f"{HOME}:LoraFAOptimizer.step")
def step_by_layer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    scales = vars(self).get(SCALES)
    if scales is None:
        return original(self, *args, **kwargs)
    first, *others = self.param_groups
    if scales.is_on != (MARKER in first):
        scales.is_on = MARKER in first
        owner.settle(patch, scales, scales.is_on, like=self)
    if first.get("scaling_factor") != scales.shared or not patch.corrects(scales):
        return original(self, *args, **kwargs)
    with override_name(vars(self), "param_groups", [*scales.split(first), *others]):
        return original(self, *args, **kwargs)
