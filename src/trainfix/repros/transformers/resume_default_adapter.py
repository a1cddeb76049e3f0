"""Resume a PEFT model that has several adapters, and compare with the unbroken run."""

from __future__ import annotations

import importlib
import shutil
from functools import partial
from typing import Any, Callable, Sequence

import torch

from trainfix.repros import training
from trainfix.repros.jobs.language import llama
from trainfix.repros.jobs.trainer import USUAL, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

READS_FOLDERS = releases("transformers", since="4.41")
# Upstream's own fix loads a prompt encoder's output as its embedding, and crashes.
READS_ONLY_FOLDERS = releases("transformers", since="4.41", fixed="5.23")
# An older PEFT's prefix is a tuple, which most releases' Llama refuses at the first step.
TAKES_A_PREFIX = (
    releases("peft", since="0.14")
    | releases("transformers", since="4.41", fixed="4.42")
    | releases("transformers", since="4.46", fixed="4.47")
)


def prepare_with_peft() -> None:
    prepare()
    importlib.import_module("peft")


repro = Reproducer(prepare_with_peft)


def lora(**options: Any) -> Any:
    import peft

    return peft.LoraConfig(target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM", **options)


def adapted(names: Sequence[str], trained: str, **options: Any) -> Any:
    import peft

    model = peft.get_peft_model(llama(), lora(**options), adapter_name=names[0])
    for name in names[1:]:
        model.add_adapter(name, lora(**options))
    model.set_adapter(trained)
    return model


def with_a_head() -> Any:
    return adapted(["default", "ref"], "default", modules_to_save=["lm_head"])


def with_a_narrow_default() -> Any:
    model = adapted(["default", "new"], "new")
    for name, weight in model.named_parameters():
        if ".default." in name:
            weight.data = weight.data.to(torch.bfloat16)
    return model


def with_an_encoded_default() -> Any:
    import peft

    config = partial(peft.PrefixTuningConfig, task_type="CAUSAL_LM", num_virtual_tokens=2)
    model = peft.get_peft_model(llama(), config(prefix_projection=True))
    model.config.use_cache = True  # else Llama does not convert a prefix that is a tuple
    model.add_adapter("new", config())
    model.set_adapter("new")
    return model


def first_run(rank: Rank, model: Any) -> Any:
    new_trainer(rank, USUAL, model, max_steps=4, save_steps=2).train()
    return rank.scratch / "run" / "checkpoint-2"


def finish(rank: Rank, saved: Any, resumed: Any, unbroken: Any) -> str:
    new_trainer(rank, USUAL, resumed, max_steps=4).train(resume_from_checkpoint=str(saved))
    got, want = (
        training.digest(
            {name: weight.float() for name, weight in training.weights_of(trained).items()}
        )
        for trained in (resumed, unbroken)
    )
    require(got == want, "the resumed run differs")
    kinds = [
        (parameter.element_size(), parameter.requires_grad) for parameter in resumed.parameters()
    ]
    return got + training.digest({"kinds": torch.tensor(kinds, dtype=torch.float32)})


def resume(make_model: Callable[[], Any], rank: Rank) -> str:
    unbroken, resumed = make_model(), make_model()
    return finish(rank, first_run(rank, unbroken), resumed, unbroken)


def case(name: str, make_model: Callable[[], Any], **options: Any) -> None:
    repro.case(name, **options)(partial(resume, make_model))


case("beside a frozen reference", partial(adapted, ["default", "ref"], "default"))
case("with modules_to_save", with_a_head)
case("one adapter", partial(adapted, ["default"], "default"), healthy=True)
named = partial(case, healthy=True, when=READS_FOLDERS)
named("only named adapters", partial(adapted, ["new", "ref"], "new"))
named("the other one trains", partial(adapted, ["default", "new"], "new"))
named("a frozen default in bfloat16", with_a_narrow_default)
named(
    "a frozen default with a prompt encoder",
    with_an_encoded_default,
    when=READS_ONLY_FOLDERS & TAKES_A_PREFIX,
)


@repro.case("the user gave it a folder", healthy=True)
def own_folder(rank: Rank) -> str:
    unbroken, resumed = (adapted(["default", "ref"], "default") for _ in range(2))
    saved = first_run(rank, unbroken)
    (saved / "default").mkdir()
    for file in saved.glob("adapter_*"):
        shutil.copy(file, saved / "default")
    return finish(rank, saved, resumed, unbroken)


@repro.case("a whole model that keeps its own peft_config", healthy=True)
def whole_model(rank: Rank) -> str:
    unbroken, resumed = llama(), llama()
    saved = first_run(rank, unbroken)
    torch.save({}, saved / "adapter_model.bin")  # as a callback that exports the adapter would
    resumed.peft_config = lora()
    return finish(rank, saved, resumed, unbroken)
