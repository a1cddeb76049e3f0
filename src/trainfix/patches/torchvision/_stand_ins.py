"""Each family's `model_urls`: by model, the weights that `pretrained=True` loads."""

from __future__ import annotations

import functools
import importlib

from torchvision import models


@functools.lru_cache(maxsize=None)  # programs change an entry, and read it again
def _urls_of(family: str) -> dict[str, str]:
    builders = set(importlib.import_module(f"{models.__name__}.{family}").__all__)
    weights = {name: models.get_model_weights(name) for name in builders & {*models.list_models()}}
    return {
        {"inception_v3": "inception_v3_google"}.get(name, name): found.IMAGENET1K_V1.url
        for name, found in sorted(weights.items())
    }


def __getattr__(family: str) -> dict[str, str]:
    if family.startswith("_"):
        raise AttributeError(family)
    return _urls_of(family)
