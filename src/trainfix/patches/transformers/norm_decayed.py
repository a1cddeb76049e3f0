from __future__ import annotations

import re
from contextvars import ContextVar
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import LAYOUT
from trainfix.patches import _regrouping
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
    fix="Steps the weights of each RMSNorm and LayerNorm class of transformers and torch in the "
    "group that has no decay. Between steps, and in a checkpoint, the groups are Trainer's.",
    affects=releases("transformers", since="4.38", open_through=NEWEST, untested_since="0"),
    meets=occasional("weight decay with RMSNorm"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/transformers/issues/35927"],
    footing=LAYOUT,
    unpatched="weight decay shrank the weights of some norms.",
    limits="An optimizer of your own, or from a DeepSpeed config, is left alone. So is a run with "
    "no weight decay, and a norm of your own or of remote code that extends none of those classes. "
    "DeepSpeed flattens the groups, so there its optimizer's state loads only with trainfix.",
    fingerprint=Fingerprint(DECAYED, digests=["24229e0b64a9", "59d9e44cf851"]),
)
_regrouping.keep(patch)

# While an optimizer is built: each model that Trainer was asked about, with its answer.
_asked: ContextVar[list[tuple[Any, set[str]]] | None] = ContextVar("asked", default=None)


@patch.wrap(DECAYED)
def note_the_choice(original: Original, self: Any, model: Any) -> Any:
    names, asked = original(self, model), _asked.get()
    if asked is not None:
        asked.append((model, set(names)))
    return names


@patch.wrap("transformers.trainer:Trainer.create_optimizer")
def spare_every_norm(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    asked: list[tuple[Any, set[str]]] = []
    token = _asked.set(asked)
    try:
        result = original(self, *args, **kwargs)
    finally:
        _asked.reset(token)
    if asked and self.args.weight_decay:
        _move_the_norms(self.optimizer, asked)
    return result


def _move_the_norms(optimizer: Any, asked: list[tuple[Any, set[str]]]) -> None:
    named = [
        (weight, name in names)
        for model, names in asked
        for name, weight in model.named_parameters()
    ]
    decayed = {id(weight) for weight, is_decayed in named if is_decayed}
    norms = {
        id(weight)
        for model, _ in asked
        for layer in model.modules()
        if _is_a_norm(layer) and not any(True for _ in layer.children())
        for weight in layer.parameters()
    }
    groups = getattr(optimizer, "param_groups", [])
    for source in groups:
        weights = [weight for weight in source["params"] if id(weight) in norms]
        # A group that decays more than Trainer chose is the script's own.
        if weights and source.get("weight_decay") and decayed.issuperset(map(id, source["params"])):
            target = next((group for group in groups if _is_undecayed_twin(group, source)), None)
            if target is not None:
                order = [weight for weight, _ in named]
                _regrouping.Move(patch, optimizer, weights, source, target, order)
                return


def _is_undecayed_twin(group: dict[str, Any], source: dict[str, Any]) -> bool:
    def options(of: dict[str, Any]) -> dict[str, str]:
        return {key: repr(of[key]) for key in of.keys() - {"params", "weight_decay"}}

    # One step of a group cannot mix weights of several meshes.
    meshes = {
        getattr(weight, "device_mesh", None) for weight in (*group["params"], *source["params"])
    }
    return group.get("weight_decay") == 0 and options(group) == options(source) and len(meshes) == 1


def _is_a_norm(layer: Any) -> bool:
    known = (kind for kind in type(layer).__mro__ if kind.__module__.startswith(LIBRARIES))
    return any(NORM_CLASS.search(kind.__name__) for kind in known)
