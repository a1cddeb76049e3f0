"""A healthy step of Trainer or Lightning, with the default patches against without, in one process.

The models are small, 3M weights on 128 tokens, so that Python's share of a step is large.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from typing import Any, Callable

import torch
import transformers

import trainfix
from tools.benchmarks.measuring import paired_ratio

ACCUMULATION, STEPS, ROUNDS = 4, 4, 100
Tick = Callable[[], None]


def trainer(model: Any, rows: list[Any], tick: Tick, folder: str) -> None:
    class Ticking(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            tick()

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=ACCUMULATION,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Ticking()]).train()


def lightning(model: Any, rows: list[Any], tick: Tick, folder: str) -> None:
    import pytorch_lightning

    class Module(pytorch_lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: Any) -> Any:
            return self.model(**batch).loss

        def on_before_optimizer_step(self, optimizer: Any) -> None:
            tick()

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), lr=5e-5)

    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    pytorch_lightning.Trainer(
        default_root_dir=folder,
        max_steps=STEPS,
        accumulate_grad_batches=ACCUMULATION,
        **dict.fromkeys(quiet, False),
    ).fit(Module(), torch.utils.data.DataLoader(rows))


def main() -> None:
    fit, head = {"trainer": trainer, "lightning": lightning}[sys.argv[1]], sys.argv[2]
    sizes = {"vocab_size": 1024, "hidden_size": 256, "intermediate_size": 512}
    config = transformers.LlamaConfig(num_hidden_layers=4, num_attention_heads=4, **sizes)
    tokens = torch.randint(1024, (STEPS * ACCUMULATION, 128))
    rows = [
        {"input_ids": row, "labels": row.index_fill(0, torch.tensor(0), -100)} for row in tokens
    ]
    if head == "causal":
        model = transformers.LlamaForCausalLM(config)
    else:  # its loss is a mean, whose labels are counted
        model = transformers.LlamaForSequenceClassification(config)
        model.accepts_loss_kwargs = False
        rows = [{**row, "labels": row["input_ids"][0] % 2} for row in rows]

    def step_time() -> float:
        ticks: list[float] = []
        with tempfile.TemporaryDirectory() as folder:
            fit(model, rows, lambda: ticks.append(time.perf_counter()), folder)
        return statistics.median(after - before for before, after in zip(ticks, ticks[1:]))

    def patched_step_time() -> float:
        trainfix.apply()
        seconds = step_time()
        assert not any(entry.triggered for entry in trainfix.status())
        trainfix.revert()
        return seconds

    print(paired_ratio(patched_step_time, step_time, ROUNDS))


if __name__ == "__main__":
    main()
