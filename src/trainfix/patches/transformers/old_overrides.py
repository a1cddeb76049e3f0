from __future__ import annotations

from typing import Any

from trainfix.core.declaration import Fingerprint, releases
from trainfix.core.gate import Gate
from trainfix.patches._changes import Call, Keyword, Override, Table
from trainfix.patches.transformers._library import NEWEST

TRAINER = "transformers.trainer:Trainer"
REPORT = "_maybe_log_save_evaluate"


def since(release: str) -> Gate:
    return releases("transformers", since=release)


def hook(name: str, was: str, when: Gate, **harmless: Any) -> Override:
    entries = ["train", "get_train_dataloader"]
    return Override(
        f"{TRAINER}.{name}", was=was, when=when, harmless=harmless, looks_again_at=entries
    )


def is_only_logged(trainer: Any, value: object) -> bool:
    return True


def is_the_trainers_own(trainer: Any, dataset: Any) -> bool:
    """Trainer passes its own dataset, less the columns that the model does not take."""
    own = trainer.train_dataset
    return dataset is None or dataset is own or len(dataset) == len(own)


def leave_metrics_out(call: Call, metrics: object) -> None:
    if call.owner.args.metric_for_best_model is not None:
        call.refuse()


LOGGED = dict.fromkeys(["grad_norm", "start_time", "learning_rate"], is_only_logged)
STEP = "model, trial, epoch, ignore_keys_for_eval"

patch = Table(
    "transformers-old-overrides",
    summary="A Trainer subclass, such as an older TRL's, fails on an argument that Trainer gained",
    cause="Trainer added arguments to `log`, `_get_train_sampler` and `_maybe_log_save_evaluate`, "
    "and took `metrics` from `_save_checkpoint`. TRL sets no ceiling on transformers.",
    fix="Calls each override with the arguments that it takes, and accepts `metrics` again.",
    affects=releases("transformers", since="4.38", open_through=NEWEST),
    default_since="0.4.0",
    limits="With a `metric_for_best_model`, `metrics` stays refused, as the best checkpoint "
    "would go unrecorded.",
    fingerprint=Fingerprint(
        f"{TRAINER}.{REPORT}",
        digests=[
            "ceecc71ee55c",
            "32d3f3c739d9",
            "f8c52688cd9f",
            "068f29bd532e",
            "8d28e83dcca8",
            "c38b0caa7a45",
        ],
    ),
    rows=[
        hook("log", "logs", since("4.47"), start_time=is_only_logged),
        hook("_get_train_sampler", "", since("4.52"), train_dataset=is_the_trainers_own),
        hook(REPORT, f"tr_loss, grad_norm, {STEP}, start_time", since("4.51"), **LOGGED),
        hook(REPORT, f"tr_loss, grad_norm, {STEP}", since("4.47"), **LOGGED),
        hook(REPORT, f"tr_loss, {STEP}", since("4.38"), **LOGGED),
        Keyword(
            "metrics",
            of=f"{TRAINER}._save_checkpoint",
            when=since("4.47"),
            position=2,
            harmless=[None],
            convert=leave_metrics_out,
            advice="Leave `metrics` out. Trainer now picks the best checkpoint before it saves.",
        ),
    ],
)
