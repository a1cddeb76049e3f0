"""Compare DPO's loss under the Jensen-Shannon divergence with its formula."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import logsigmoid

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.dpo_keep_end import SHORT, prepare

HAS_THE_MEMBERS = releases("trl", since="0.9.6", fixed="0.29")
CHOSEN, REJECTED, REFERENCE = torch.tensor([[-1.0], [-4.0], [-2.0]])
repro = Reproducer(prepare)


def losses(rank: Rank, **options: Any) -> dict[str, torch.Tensor]:
    models = {"model": language.llama(), "ref_model": language.llama()}
    options["beta"] = 1.0
    trainer = new_trainer(rank, "DPO", [SHORT], language.tokenizer("<p>"), options, **models)
    return {"loss": trainer.dpo_loss(CHOSEN, REJECTED, REFERENCE, REFERENCE)[0]}


@repro.case("a member", when=HAS_THE_MEMBERS)
def member(rank: Rank) -> None:
    from trl.trainer.dpo_config import FDivergenceType

    want = -logsigmoid(logsigmoid(CHOSEN - REFERENCE) - logsigmoid(REJECTED - REFERENCE))
    got = losses(rank, f_divergence_type=FDivergenceType.JS_DIVERGENCE)
    training.require_close(got, {"loss": want}, 1e-6)


@repro.case("the default, and a string", healthy=True, when=HAS_THE_MEMBERS)
def healthy(rank: Rank) -> list[str]:
    runs = losses(rank), losses(rank, f_divergence_type="js_divergence")
    return [training.digest(run) for run in runs]
