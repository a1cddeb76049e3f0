"""TRL's experimental distillation takes the same step in one micro-batch as in several."""

import importlib
from functools import partial

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _tiny
from trainfix.repros.transformers._trainer import stay_in_one_process
from trainfix.repros.trl import _preferences
from trainfix.repros.trl.loss_not_divided import CHATS, TEMPLATE

repro = Reproducer(lambda: importlib.import_module("transformers.trainer"))


def distilled(rank, kind, steps):
    import datasets

    stay_in_one_process()
    module = importlib.import_module(f"trl.experimental.{kind.lower()}")
    tokenizer, folder = _tiny.tokenizer("<p>", chat_template=TEMPLATE), rank.scratch / "teacher"
    tokenizer.save_pretrained(folder)
    teacher = _tiny.llama(layers=2)
    teacher.config._name_or_path = str(folder)
    args = getattr(module, f"{kind}Config")(
        str(rank.scratch),
        use_cpu=True,
        report_to=[],
        bf16=False,
        gradient_checkpointing=False,
        lmbda=0.0,  # the student generates nothing
        per_device_train_batch_size=len(CHATS) // steps,
        gradient_accumulation_steps=steps,
        **_preferences.ONE_STEP,
    )
    trainer = getattr(module, f"{kind}Trainer")(
        model=_preferences.new_model(),
        teacher_model=teacher,
        args=args,
        train_dataset=datasets.Dataset.from_list(CHATS),
        processing_class=tokenizer,
    )
    trainer.train()
    return trainer.model


def accumulate(rank, kind):
    _preferences.require_same(distilled(rank, kind, len(CHATS)), distilled(rank, kind, 1))


repro.case("GOLD")(partial(accumulate, kind="GOLD"))
repro.case("Distillation", when=releases("trl", since="1.6"))(
    partial(accumulate, kind="Distillation")
)
