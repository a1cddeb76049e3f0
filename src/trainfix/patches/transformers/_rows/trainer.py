"""`Trainer`: its keywords, what its subclasses read and call, and its callbacks."""

from __future__ import annotations

import inspect
from typing import Any

from trainfix.patches._changes import ANY, Attribute, Call, Keyword, Row
from trainfix.patches._changes.attributes import MissingAttributeError
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._changes.subclasses import Adapted
from trainfix.patches.transformers._rows.kinds import (
    Pending,
    Wrapped,
    before,
    fix_of,
    is_the_librarys,
    since,
)

TRAINER = "transformers.trainer:Trainer"
INIT = f"{TRAINER}.__init__"
TRAINERS = [INIT, "transformers.trainer_seq2seq:Seq2SeqTrainer.__init__"]
FORMER = "trainfix.patches.transformers._former.trainer"


class Switch(Attribute):
    """It chose a branch that is gone, and is mostly read by copies of Trainer's own methods.

    A copy of the step or the loop also counts on what Trainer did around it then.
    """

    def __init__(self, name: str, release: str | None, value: object) -> None:
        advice = (
            "Delete the branch that reads it. A copy of an older `training_step` or training loop "
            "must also be rewritten: loss scaling, accumulation and DDP have moved."
        )
        super().__init__(f"{TRAINER}.{name}", when=since(release), value=value, advice=advice)

    def supply(self, instance: Any, kind: type) -> Any:
        if instance is not None and _would_train_wrongly(instance):
            raise MissingAttributeError(self.refusal(f"{kind.__name__!r} object {self.errors[0]}"))
        return super().supply(instance, kind)


def _would_train_wrongly(trainer: Any) -> bool:
    def is_own(name: str) -> bool:
        return not is_the_librarys(getattr(trainer, name))

    args, has_own_loop = trainer.args, is_own("train") or is_own("_inner_training_loop")
    # From 4.46, which part of Trainer divides by the accumulation steps has changed several times.
    divides_otherwise = args.gradient_accumulation_steps > 1 and hasattr(
        trainer, "get_batch_samples"
    )
    scales_otherwise = args.fp16 or divides_otherwise or trainer.is_deepspeed_enabled
    has_own_step = has_own_loop or is_own("training_step")
    return bool((has_own_step and scales_otherwise) or (has_own_loop and args.world_size > 1))


def predict_only_the_loss(call: Call, value: bool) -> None:
    """Through `vars`, since 4.32 freezes the arguments."""
    call.afterwards.append(lambda _: vars(call.owner.args).update(prediction_loss_only=value))


def seed_as_before(row: Row, call: Pending) -> Any:
    if len(call.args) == 1 and not call.keywords and would_stop(TypeError):
        row.act()
        return call(num_workers=0, rank=0)  # their product is added to the worker's seed
    return call()


def adapt_callback(row: Row, call: Pending) -> Any:
    result = call()
    for kind in type(call.args[0].callbacks[-1]).__mro__:
        for name, method in list(vars(kind).items()):
            if name.startswith("on_") and inspect.isfunction(method) and _needs_tokenizer(method):
                setattr(kind, name, Adapted(method, fix_of(row, _give_tokenizer)))
    return result


def _needs_tokenizer(method: Any) -> bool:
    parameters = inspect.signature(method).parameters
    is_named = "tokenizer" in list(parameters)[4:]  # after self, args, state and control
    return is_named and parameters["tokenizer"].default is inspect.Parameter.empty


def _give_tokenizer(row: Row, call: Pending) -> Any:
    given = call.keywords
    is_an_event = len(call.args) == 4 and "processing_class" in given and "tokenizer" not in given
    if is_an_event and would_stop(TypeError):
        row.act()
        return call(tokenizer=given["processing_class"])
    return call()


def method(name: str, release: str | None, advice: str) -> Attribute:
    to = f"{FORMER}:{name.lstrip('_')}"
    return Attribute(f"{TRAINER}.{name}", when=since(release), to=to, advice=advice)


ROWS: list[Row] = [
    Keyword("processing_class", of=TRAINERS, when=before("4.46"), harmless=[None], to="tokenizer"),
    Attribute(f"{TRAINER}.processing_class", when=before("4.46"), to="tokenizer"),
    *(
        Keyword(
            name,
            of=INIT,
            when=before(release),
            harmless=[None],
            advice=f"It needs transformers {release}.",
        )
        for name, release in [("compute_loss_func", "4.46"), ("optimizer_cls_and_kwargs", "4.47")]
    ),
    Keyword(
        "prediction_loss_only",
        of=INIT,
        harmless=[False],
        convert=predict_only_the_loss,
        advice="Give it to `TrainingArguments`.",
    ),
    Keyword("tb_writer", of=INIT, harmless=[None], advice="Give it to a `TensorBoardCallback`."),
    Keyword(
        "model_path",
        of=f"{TRAINER}.train",
        when=since("5.0"),
        harmless=[None],
        to="resume_from_checkpoint",
    ),
    Keyword("start_time", of=f"{TRAINER}.log", when=before("4.47"), position=1, harmless=ANY),
    Switch("use_amp", None, False),
    Switch("use_cuda_amp", "4.35", False),
    Switch("do_grad_scaling", "4.35", False),
    Switch("sharded_ddp", "4.35", None),
    Switch("use_apex", "5.0", False),
    Attribute(f"{TRAINER}.is_world_master", to="is_world_process_zero"),
    Attribute(f"{TRAINER}.is_local_master", to="is_local_process_zero"),
    method("_pad_across_processes", None, "Use `self.accelerator.pad_across_processes(dim=1)`."),
    method("_nested_gather", "5.2", "Use `trainer_pt_utils.nested_gather`."),
    method("_rotate_checkpoints", "5.2", "Use `trainer_utils.rotate_checkpoints`."),
    method("_sorted_checkpoints", "5.2", "Use `trainer_utils.sort_checkpoints`."),
    Wrapped(
        "seed_worker(worker_id)",
        {"transformers.trainer_utils:seed_worker": seed_as_before},
        when=since("4.52"),
        errors=["seed_worker() missing 2 required positional arguments"],
        advice="Bind `num_workers` and `rank` with `functools.partial`.",
    ),
    Wrapped(
        "def TrainerCallback.on_...(tokenizer)",
        {"transformers.trainer_callback:CallbackHandler.add_callback": adapt_callback},
        when=since("4.46"),
        errors=[
            "missing 1 required positional argument: 'tokenizer'",
            "missing 1 required keyword-only argument: 'tokenizer'",
        ],
        advice="Name the callback's parameter `processing_class`.",
    ),
]
