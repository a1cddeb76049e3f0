"""Tell whether an embedding's adapter was trained without the embedding's scale.

transformers moved the scale into the embedding of BART and its kin in 4.41, and into Gemma's and
others' in 5. Before that it applied to the adapter too, and a saved adapter does not say which.
"""

from __future__ import annotations

import os
import threading
from typing import Any

from trainfix.core.declaration import Original, Patch
from trainfix.patches.peft._embedding_scale import scale_of

EMBEDDING = "peft.tuners.lora.layer:Embedding"
MODEL = "peft.peft_model:PeftModel"
ALWAYS_INSIDE = ("Gemma3", "Gemma4", "T5Gemma2", "DiffusionGemma", "EmbeddingGemma2")
# Plain lists on the layer, which its copies take along and its replicas share.
SEEN = "_trainfix_seen"

_saved_here: set[str] = set()  # folders of adapters that were trained without the scale
read_newer_adapter = threading.Event()  # PEFT 0.18 trains with the scale


def lacks_the_scale(layer: Any, adapter: str) -> bool:
    if not _has_moved(layer.get_base_layer()):
        return True
    seen = vars(layer).get(SEEN)
    return seen is not None and adapter in seen["trained"] + seen["run"]


def _has_moved(embedding: Any) -> bool:
    kinds = type(embedding).__mro__
    names = [kind.__name__ for kind in kinds if kind.__module__.startswith("transformers.")]
    return any(not name.startswith(ALWAYS_INSIDE) for name in names)


def follow(patch: Patch) -> None:
    patch.wrap(f"{EMBEDDING}.__init__")(_begin)
    patch.wrap(f"{EMBEDDING}.forward")(_note_a_run)
    patch.wrap(f"{EMBEDDING}._load_from_state_dict")(_note_a_load)
    patch.wrap(f"{MODEL}.save_pretrained")(_note_the_folder)
    patch.wrap(f"{MODEL}.load_adapter")(_recognise_the_folder)
    # Inside, to see the key before that patch drops it.
    reading = "peft.config:PeftConfigMixin.from_json_file"
    patch.wrap(reading, inside=["peft-newer-adapter"])(_note_a_newer_adapter)


def _note_a_newer_adapter(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    saved = original(cls, *args, **kwargs)
    if isinstance(saved, dict) and "peft_version" in saved:  # written from 0.18
        read_newer_adapter.set()
    return saved


def _begin(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    base = self.get_base_layer()
    if _has_moved(base) and hasattr(base, "embed_scale") and _may_scale(base):
        vars(self)[SEEN] = {"trained": [], "run": [], "loaded": []}


def _may_scale(embedding: Any) -> bool:
    return getattr(embedding.embed_scale, "is_meta", False) or scale_of(embedding) is not None


def _note_a_run(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """To run a loaded adapter shows nothing of how it was trained."""
    seen = getattr(self, SEEN, None)
    if seen is not None and not self.merged and not self.disable_adapters:
        import torch

        for name in self.active_adapters:
            if name in self.lora_embedding_A and name not in seen["trained"]:
                learns = self.training and self.lora_embedding_A[name].requires_grad
                if learns and torch.is_grad_enabled():
                    seen["trained"].append(name)
                elif not seen["loaded"] and name not in seen["run"]:
                    seen["run"].append(name)
    return original(self, *args, **kwargs)


def _note_a_load(
    original: Original, self: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    if SEEN in vars(self):
        names = self.lora_embedding_A.keys()
        loaded = [name for name in names if f"{prefix}lora_embedding_A.{name}" in state_dict]
        if loaded:
            vars(self)[SEEN].update(loaded=loaded, run=[])
    return original(self, state_dict, prefix, *args, **kwargs)


def _note_the_folder(
    original: Original, self: Any, save_directory: Any, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, save_directory, *args, **kwargs)
    layers = _followed(self)
    for name in self.peft_config if layers else ():
        folder = os.path.realpath(os.path.join(save_directory, "" if name == "default" else name))
        is_trained = any(name in vars(layer)[SEEN]["trained"] for layer in layers)
        (_saved_here.add if is_trained else _saved_here.discard)(folder)
    return result


def _recognise_the_folder(
    original: Original, self: Any, model_id: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, model_id, adapter_name, *args, **kwargs)
    if os.path.realpath(os.path.join(str(model_id), kwargs.get("subfolder") or "")) in _saved_here:
        for layer in _followed(self):
            vars(layer)[SEEN]["trained"].append(adapter_name)
    return result


def _followed(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if SEEN in vars(layer)]
