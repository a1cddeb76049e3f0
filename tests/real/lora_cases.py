"""Trainer fine-tunes distilgpt2 with LoRA: uneven rows, accumulation, checkpointing, a resume."""

import copy

from tests.real.trainer_cases import MODEL, TEXT, TOLERANCE, distance
from trainfix.repros.kit.reproducer import Reproducer, require

LENGTHS, BATCH, ACCUMULATION, STEPS, RATE = [4, 15, 6, 19, 5, 9, 17, 7], 1, 4, 4, 0.05
SAVED_STEP = 3  # in the middle of the second epoch
loaded = {}


def prepare():
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer  # noqa: F401

    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    torch.manual_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    base = AutoModelForCausalLM.from_pretrained(MODEL, **no_dropout)
    loaded["model"] = peft.get_peft_model(base, lora)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"])
    loaded["rows"] = tokens[: sum(LENGTHS)].split(LENGTHS)


repro = Reproducer(prepare)


def with_trainer(rank, prompt, resume=None):
    """The model, and the rows in the order in which it was given them."""
    from transformers import Trainer, TrainingArguments

    model, seen = copy.deepcopy(loaded["model"]), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    arguments = TrainingArguments(
        str(rank.scratch),
        use_cpu=True,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATION,
        gradient_checkpointing=True,
        max_steps=STEPS,
        optim="sgd",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0.0,
        save_steps=SAVED_STEP,
        report_to=[],
        disable_tqdm=True,
    )
    dataset = [{"input_ids": row, "labels": row.clone()} for row in loaded["rows"]]
    for row in dataset:
        row["labels"][:prompt] = -100
    Trainer(model, arguments, train_dataset=dataset).train(resume_from_checkpoint=resume)
    return model, seen


def plainly(batches):
    import torch
    from torch.nn.functional import cross_entropy

    model = copy.deepcopy(loaded["model"])
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for first in range(0, len(batches), ACCUMULATION):
        window = batches[first : first + ACCUMULATION]
        logits = torch.cat([model(input_ids=batch["input_ids"]).logits[0, :-1] for batch in window])
        optimizer.zero_grad()
        cross_entropy(logits, torch.cat([batch["labels"][0, 1:] for batch in window])).backward()
        optimizer.step()
    return model


def fine_tune(rank, prompt):
    from trainfix.repros.transformers._trainer import stay_in_one_process

    stay_in_one_process()
    want = plainly(with_trainer(rank, prompt)[1])
    got, _ = with_trainer(rank, prompt, str(rank.scratch / f"checkpoint-{SAVED_STEP}"))
    error = distance(got, want) / distance(loaded["model"], want)
    require(error < TOLERANCE, f"the update is {error:.1%} away from plain PyTorch's")
    return error


repro.case("after a prompt", seconds=900)(lambda rank: fine_tune(rank, prompt=2))
repro.case("on every token", seconds=900)(lambda rank: fine_tune(rank, prompt=0))
