"""Make two tokens trainable, which at first must leave every embedding as it was."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters
from trainfix.repros.peft.scaled_embedding_merge import embed, embedding

HAS_THEM = releases("peft", since="0.15")
NEVER_SCALES = releases("peft", since="0.15", fixed="0.18")
repro = _adapters.reproducer()


def look_up(scale: Any) -> str:
    import peft

    base = embedding(scale)
    want = embed(base).detach()
    config = peft.TrainableTokensConfig(token_indices=[1, 2], target_modules=["0"])
    model = peft.get_peft_model(base, config).requires_grad_(False)
    got = {"active": embed(model)}
    with model.disable_adapter():
        got["disabled"] = embed(model).detach()
    model.merge_adapter()
    got["merged"] = embed(model).detach()
    training.require_close(got, dict.fromkeys(got, want), 1e-6)
    return training.digest(got)


@repro.case("a scaled embedding", when=HAS_THEM)
def scaled(rank: Rank) -> None:
    look_up(3.0)
    look_up(torch.tensor(3.0))


@repro.case("under DataParallel", gpus=2, when=HAS_THEM)
def replicated(rank: Rank) -> None:
    import peft

    config = peft.TrainableTokensConfig(token_indices=[1, 2], target_modules=["0"])
    model = peft.get_peft_model(embedding(torch.tensor(3.0)), config)
    got, want = embed(torch.nn.DataParallel(model)), embed(embedding(3.0))
    training.require_close({"embeddings": got}, {"embeddings": want}, 1e-6)


@repro.case("a scale of 1", healthy=True, when=HAS_THEM)
def unscaled(rank: Rank) -> str:
    return look_up(1.0)


def with_a_head() -> Any:
    return embedding(3.0, _adapters.linear)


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
    return _adapters.load(with_a_head(), rank, torch_device="cpu")  # wherever the model is


def require_scale(model: Any, scale: float) -> str:
    got = {"embeddings": embed(model.base_model.model[0]).detach()}
    training.require_close(got, {"embeddings": embed(embedding(scale)).detach()}, 1e-6)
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
