"""Take one step of a preference trainer, and hold it to plain PyTorch or to a single batch."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.trl._trainers import new_trainer

# Of one length, so that a mean over tokens is a mean over rows.
TEXTS = [("a b", " c d", " e f"), ("b c", " d d", " a f"), ("d e", " a b", " c c")]
PAIRS = [dict(zip(("prompt", "chosen", "rejected"), text)) for text in TEXTS]
ONE_STEP = {
    "max_steps": 1,
    "optim": "sgd",
    "learning_rate": 1.0,
    "max_grad_norm": 0.0,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
    "remove_unused_columns": False,
}
BETA = 0.1  # TRL's default


def prepare() -> None:
    for module in ("trl.trainer.dpo_trainer", "transformers.models.llama.modeling_llama"):
        importlib.import_module(module)


def new_model() -> Any:
    model = language.llama()
    model.config.pad_token_id = 0
    return model


def one_step(rank: Rank, kind: str, steps: int) -> Any:
    """The trainer, after one step on all the pairs, in `steps` micro-batches."""
    sizes = {"per_device_train_batch_size": len(PAIRS) // steps}
    options = {**ONE_STEP, **sizes, "gradient_accumulation_steps": steps}
    models = {"model": new_model(), **({"ref_model": new_model()} if kind == "DPO" else {})}
    tokenizer = language.tokenizer("<p>", bos_token="f")
    trainer = new_trainer(rank, kind, PAIRS, tokenizer, options, **models)
    trainer.train()
    return trainer


def check_dpo(trainer: Any) -> str:
    """On the trainer's own tokens, since releases add BOS and EOS differently."""
    model, margins = new_model(), []
    for row in trainer.train_dataset:
        margins.append(_score(model, row, "chosen") - _score(model, row, "rejected"))
    margin = torch.stack(margins)
    (-torch.nn.functional.logsigmoid(BETA * (margin - margin.detach())).mean()).backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    return require_same(trainer.model, model)


def _score(model: Any, row: Any, side: str) -> Any:
    prompt, answer = row["prompt_input_ids"], row[f"{side}_input_ids"]
    ids = torch.tensor(answer if f"{side}_labels" in row else prompt + answer)
    scores = model(input_ids=ids[None]).logits[0, :-1].log_softmax(-1)
    return scores.gather(1, ids[1:, None])[len(prompt) - 1 :].sum()


def check_accumulation(rank: Rank, kind: str) -> None:
    require_same(one_step(rank, kind, len(PAIRS)).model, one_step(rank, kind, 1).model)


def require_same(got: Any, want: Any) -> str:
    training.require_close(training.weights_of(got), training.weights_of(want), 1e-4)
    return training.digest(training.weights_of(got))
