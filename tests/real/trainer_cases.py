"""transformers' Trainer fine-tunes distilgpt2 on two ranks, under ZeRO-2 with accumulation."""

import copy

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, require

MODEL = "distilbert/distilgpt2"
RANKS, ACCUMULATION, STEPS, TOKENS, RATE = 2, 4, 2, 12, 1e-3
TOLERANCE = 1e-3  # as a share of the update
TEXT = (
    "The ferry left the harbour an hour late, and nobody on the quay could say why. A boy counted "
    "the gulls on the roof of the customs house while his mother read the timetable again. By noon "
    "the fog had lifted, the islands stood out like cut paper, and the captain was telling anyone "
    "who would listen that he had never once been late in thirty years. The engine disagreed with "
    "him twice before the first lighthouse, and once more, loudly, within sight of the pier, where "
    "a dog had been waiting for them since breakfast."
)
loaded = {}


def prepare():
    startup.prepare()
    import torch
    from accelerate import DistributedType, PartialState
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer  # noqa: F401

    if not torch.cuda.is_available():
        # Stands in for a GPU: without one, accelerate picks no backend for DeepSpeed.
        PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    loaded["model"] = AutoModelForCausalLM.from_pretrained(MODEL, **no_dropout)
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
    # One step's worth of rows, so that the order in which Trainer draws them does not matter.
    loaded["rows"] = torch.tensor(tokens[: RANKS * ACCUMULATION * TOKENS]).view(-1, TOKENS)


repro = Reproducer(prepare)


def with_trainer(model, rows, folder):
    from transformers import Trainer, TrainingArguments

    config = {
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 5_000_000},
    }
    arguments = TrainingArguments(
        str(folder),
        deepspeed=config,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=ACCUMULATION,
        max_steps=STEPS,
        optim="sgd",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0.0,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    labels = rows.clone()
    labels[:, 0] = -100  # Trainer would count it, and the loss does not
    dataset = [{"input_ids": row, "labels": label} for row, label in zip(rows, labels)]
    Trainer(model, arguments, train_dataset=dataset).train()


def plainly(model, rows):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(input_ids=rows, labels=rows).loss.backward()
        optimizer.step()


def distance(first, second):
    pairs = zip(first.parameters(), second.parameters())
    return sum((a.detach().cpu() - b.detach()).norm().item() ** 2 for a, b in pairs) ** 0.5


@repro.case("distilgpt2", ranks=RANKS, seconds=900)
def fine_tune(rank):
    startup.join(rank)
    start, rows = loaded["model"], loaded["rows"]
    got = copy.deepcopy(start)
    with_trainer(got, rows, rank.scratch)
    if rank.number:
        return None
    want = copy.deepcopy(start)
    plainly(want, rows)
    error = distance(got, want) / distance(start, want)
    require(error < TOLERANCE, f"the update is {error:.1%} away from plain PyTorch's")
    return error
