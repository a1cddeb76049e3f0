"""Save a run whose metrics and settings are not Python's own values, and read them again."""

from __future__ import annotations

import json
from typing import Any

import numpy
import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, require

repro = Reproducer(prepare)


def logged(rank: Rank, metrics: dict[str, Any]) -> Any:
    trainer = new_trainer(rank)
    folder = rank.scratch / "run"
    folder.mkdir(exist_ok=True)
    trainer.state.log_history.append(metrics)
    trainer.save_state()
    trainer.save_metrics("eval", metrics)
    state = type(trainer.state).load_from_json(str(folder / "trainer_state.json"))
    found = [state.log_history[0], json.loads((folder / "all_results.json").read_bytes())]
    require(found == [{"norm": 0.5, "f1": 0.25, "counts": [1, 2]}] * 2, f"it saved {found}")
    return found


@repro.case("metrics")
def foreign_metrics(rank: Rank) -> None:
    norm = torch.tensor(1.0, device=rank.device, requires_grad=True) / 2
    logged(rank, {"norm": norm, "f1": numpy.float32(0.25), "counts": numpy.array([1, 2])})


@repro.case("plain metrics", healthy=True)
def healthy(rank: Rank) -> Any:
    return logged(rank, {"norm": 0.5, "f1": 0.25, "counts": [1, 2]})


@repro.case("a configuration and a tokenizer")
def settings(rank: Rank) -> None:
    model, tokenizer = language.llama(), language.tokenizer()
    model.config.extra = {"cast": torch.bfloat16, "targets": {"v", "q"}}
    model.config.extra["labels"] = {numpy.int64(3): "c"}
    tokenizer.init_kwargs["cast"] = torch.bfloat16
    model.save_pretrained(rank.scratch)
    tokenizer.save_pretrained(rank.scratch)
    extra = type(model).from_pretrained(rank.scratch).config.extra
    want = {"cast": "bfloat16", "targets": ["q", "v"], "labels": {"3": "c"}}
    require(extra == want, f"it saved {extra}")
    cast = json.loads((rank.scratch / "tokenizer_config.json").read_bytes())["cast"]
    require(cast == "bfloat16", f"it saved {cast!r}")


@repro.case("any other object stays refused")
def stranger(rank: Rank) -> None:
    try:
        logged(rank, {"norm": object()})
    except TypeError as error:
        require("object is not JSON serializable" in str(error), f"the error is {error}")
    else:
        raise Wrong("it saved an object")
