"""Make two tokens trainable, which at first must leave every embedding as it was."""

from __future__ import annotations

import dataclasses
import importlib
import json
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.peft.scaled_embedding_merge import IDS, Scaled

HAS_THEM = releases("peft", since="0.15")
NEVER_SCALES = releases("peft", since="0.15", fixed="0.18")
repro = Reproducer(lambda: importlib.import_module("peft"))


def embedding(scale: Any) -> Any:
    torch.manual_seed(0)
    base = torch.nn.Sequential(Scaled(8, 4))
    base[0].embed_scale = scale
    return base


def embed(scale: Any) -> str:
    import peft

    base = embedding(scale)
    want = base(IDS).detach()
    config = peft.TrainableTokensConfig(token_indices=[1, 2], target_modules=["0"])
    model = peft.get_peft_model(base, config).requires_grad_(False)
    got = {"active": model(IDS)}
    with model.disable_adapter():
        got["disabled"] = model(IDS).detach()
    model.merge_adapter()
    got["merged"] = model(IDS).detach()
    training.require_close(got, dict.fromkeys(got, want), 1e-6)
    return training.digest(got)


@repro.case("a scaled embedding", when=HAS_THEM)
def scaled(rank: Rank) -> None:
    embed(3.0)
    embed(torch.tensor(3.0))


@repro.case("a scale of 1", healthy=True, when=HAS_THEM)
def unscaled(rank: Rank) -> str:
    return embed(1.0)


def with_a_head() -> Any:
    return embedding(3.0).append(torch.nn.Linear(4, 4))


def adapters() -> list[Any]:
    """Tokens alone, and tokens beside LoRA."""
    import peft

    configs = [
        peft.TrainableTokensConfig(token_indices=[1, 2], target_modules=["0"]),
        peft.LoraConfig(target_modules=["1"], trainable_token_indices={"0": [1, 2]}),
    ]
    return [peft.get_peft_model(with_a_head(), config) for config in configs]


def save(model: Any, rank: Rank, **keys: str) -> None:
    """With no key but this PEFT's own and `keys`."""
    model.save_pretrained(str(rank.scratch))
    path = rank.scratch / "adapter_config.json"
    known = {field.name for field in dataclasses.fields(model.peft_config["default"])}
    saved = {key: value for key, value in json.loads(path.read_text()).items() if key in known}
    path.write_text(json.dumps({**saved, **keys}))


def load(rank: Rank) -> Any:
    import peft

    return peft.PeftModel.from_pretrained(with_a_head(), str(rank.scratch))


def require_scale(model: Any, scale: float) -> str:
    got = {"embeddings": model.base_model.model[0](IDS).detach()}
    training.require_close(got, {"embeddings": embedding(scale)(IDS).detach()}, 1e-6)
    return training.digest(got)


@repro.case("an adapter that was saved with the scale", when=HAS_THEM)
def saved_with_it(rank: Rank) -> None:
    for model in adapters():
        model.save_pretrained(str(rank.scratch))
        require_scale(load(rank), 3.0)
        save(model, rank, peft_version="0.18.0")
        require_scale(load(rank), 3.0)


@repro.case("one that was trained without it", healthy=True, when=NEVER_SCALES)
def saved_without_it(rank: Rank) -> list[str]:
    digests = []
    for model in adapters():
        save(model, rank)
        loaded = load(rank)
        model.load_adapter(str(rank.scratch), "default")  # as Trainer resumes
        model.save_pretrained(str(rank.scratch))
        digests += [require_scale(candidate, 1.0) for candidate in (loaded, model, load(rank))]
    return digests
