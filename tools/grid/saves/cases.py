"""The grid of saves as a reproducer: what is loaded without trainfix must be what was trained."""

from __future__ import annotations

import copy
import gc
import importlib
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

import torch

import trainfix
from tools.grid import choosing, pairwise
from trainfix.repros import saves, training, zero3_saves
from trainfix.repros.jobs import language, trainer, trainer_deepspeed
from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

MERGE_TOLERANCE = 1e-4  # of logits of about 1, as the merged layer sums in another order


class Export(NamedTuple):
    model: Any = "llama"
    stage: int = 0  # 0 is no DeepSpeed
    ranks: int = 1
    export: str = ""
    lora: bool = False
    gathers_on_save: bool = True  # ZeRO-3's `stage3_gather_16bit_weights_on_model_save`

    @property
    def job(self) -> Job:
        named = {"model": self.model, "ranks": self.ranks, "lora": self.lora, "stage": self.stage}
        return trainer_job(deepspeed=bool(self.stage), **named)


def from_rank_0(run: Any, folder: str) -> None:
    if run.is_world_process_zero():
        with zero3_saves.expecting_nobody():
            run.model.save_pretrained(folder)


def from_every_rank(run: Any, folder: str, model: Any = None, **options: Any) -> None:
    """Before 5, transformers writes on every rank, so the others get a folder of their own."""
    is_main = run.is_world_process_zero()
    own = folder if is_main else f"{folder}-{run.args.process_index}"
    (model or run.model).save_pretrained(own, is_main_process=is_main, **options)


EXPORTS: dict[str, Callable[[Any, str], object]] = {
    "save-model": lambda run, folder: run.save_model(folder),
    "rank-0": from_rank_0,
    "every-rank": from_every_rank,
    "get-state-dict": lambda run, folder: from_every_rank(
        run, folder, state_dict=run.accelerator.get_state_dict(run.model_wrapped)
    ),
    "merged": lambda run, folder: from_every_rank(run, folder, run.model.merge_and_unload()),
}
CHOICES: dict[str, Sequence[Any]] = {
    "model": ("llama", "gpt2", "t5"),
    "stage": (0, 2, 3),
    "ranks": (1, 2),
    "export": list(EXPORTS),
    "lora": (False, True),
    "gathers_on_save": (True, False),
}
ON_GPUS = torch.cuda.is_available()
# ZeRO-3 on several ranks is where saves go wrong, so every way is tried there.
PARTITIONED = [
    Export(stage=3, ranks=2 if ON_GPUS else 1, export=export, lora=lora)
    for export in EXPORTS
    for lora in (False, True)
    if lora or export != "merged"
]


def allowed(row: pairwise.Row) -> bool:
    is_full, has_no_gather = row.get("lora") is False, row.get("gathers_on_save") is False
    has_deepspeed = row.get("stage") or has_no_gather
    refused = (
        is_full and row.get("export") == "merged",
        has_deepspeed and row.get("ranks") == 2 and not ON_GPUS,  # accelerate would count one
        has_no_gather and row.get("stage", 3) != 3,
        # Upstream says so: accelerate raises, and Trainer writes a checkpoint of DeepSpeed's.
        has_no_gather and row.get("export") == "get-state-dict",
        has_no_gather and is_full and row.get("export") == "save-model",
    )
    return not any(refused)


def prepare() -> None:
    zero3_saves.prepare()
    for model in CHOICES["model"]:
        language.model_of(trainer_job(model=model, lora=True))
    gc.freeze()


def train_and_export(setup: Export, rank: Rank) -> str:
    job, folder = setup.job, rank.scratch / "export"
    options = trainer_deepspeed.join(rank, job) if job.deepspeed else {}
    if setup.stage == 3:
        zero = options["deepspeed"]["zero_optimization"]
        zero["stage3_gather_16bit_weights_on_model_save"] = setup.gathers_on_save
    base = language.ARCHITECTURES[job.model][0]()  # now: ZeRO-3 would partition a later one
    run = trainer.new_trainer(rank, job, ddp_find_unused_parameters=False, **options)
    trainer.check(run)
    trained = trainer.weights_of(run.model)
    EXPORTS[setup.export](run, str(folder))
    run.accelerator.wait_for_everyone()
    loaded = load_without_trainfix(folder, base, is_adapter=job.lora and setup.export != "merged")
    if setup.export == "merged":
        unmerged = copy.deepcopy(run.untrained)
        unmerged.load_state_dict(trained, strict=False)
        got, want = (logits_of(model, job) for model in (loaded, unmerged))
        training.require_close(got, want, MERGE_TOLERANCE)
    else:
        training.require_close(training.weights_of(loaded), trained, 0)
    return training.digest(training.weights_of(loaded))


def load_without_trainfix(folder: Path, base: Any, is_adapter: bool) -> Any:
    import peft

    trainfix.revert()
    importlib.import_module("transformers.integrations.deepspeed").unset_hf_deepspeed_config()
    saves.require_no_placeholder(folder)
    if is_adapter:
        return peft.PeftModel.from_pretrained(base, str(folder), torch_device="cpu")
    return type(base).from_pretrained(folder)


def logits_of(model: Any, job: Job) -> training.Weights:
    batch = language.collate(language.rows_of(job, 2))
    return {"the output": model.cpu().eval()(**batch).logits.detach()}


repro = Reproducer(prepare)
choosing.add_cases(repro, Export, CHOICES, allowed, train_and_export, PARTITIONED)
