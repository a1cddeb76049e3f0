from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import cross_entropy

from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama


def prepare() -> None:
    whole.prepare()
    t5()


def t5() -> Any:
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    return T5ForConditionalGeneration(T5Config(dropout_rate=0.0, **sizes))


def share(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    scores = outputs.logits.flatten(0, 1)
    return cross_entropy(scores, labels.flatten(), reduction="sum") / num_items_in_batch


def own_loss(model: Any, batch: Any) -> Any:
    return model(**batch).loss


repro = Reproducer(prepare)
ROWS = [{**row, "decoder_input_ids": row["labels"].roll(1)} for row in whole.texts([8] * 8)]
repro.case("a sum over the count")(whole.case(t5, ROWS, own_loss, loss_func=share))
repro.case("a causal model", healthy=True)(whole.case(llama, whole.texts(whole.UNEVEN)))
