"""Hold what a save has written to the weights that the model had."""

from __future__ import annotations

import gc
import importlib
from pathlib import Path
from typing import Any, Callable

import torch

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.jobs import language, trainer
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Wrong, require


def prepare_peft() -> None:
    importlib.import_module("peft")
    trainer.prepare()
    gc.freeze()


def adapted(**options: Any) -> Any:
    """As after training: no weight of the adapter is what a new one would have."""
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], **options)
    model = peft.get_peft_model(language.llama(), config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "default" in name:
                weight.add_(torch.randn(weight.shape))
    return model


def tensors_in(folder: Path) -> training.Weights:
    from safetensors.torch import load_file

    files = sorted(folder.glob("*.safetensors"))
    found = {name: tensor for file in files for name, tensor in load_file(str(file)).items()}
    for file in folder.glob("*_model.bin"):
        found.update(torch.load(file, map_location="cpu", weights_only=True))
    return found


def require_model(folder: Path, kind: Any, want: training.Weights) -> str:
    """Return a digest of the files' tensors."""
    require_no_placeholder(folder)
    # Without one, `from_pretrained` would build a model of billions of weights.
    require((folder / "config.json").exists(), "no configuration was saved")
    training.require_close(training.weights_of(kind.from_pretrained(folder)), want, 0)
    return training.digest(tensors_in(folder))


def require_adapter(folder: Path, want: training.Weights) -> str:
    """want: every weight of an `adapted` model."""
    import peft

    require_no_placeholder(folder)
    loaded = peft.PeftModel.from_pretrained(placed(language.llama()), str(folder))
    training.require_close(training.weights_of(loaded), want, 0)
    return training.digest(tensors_in(folder))


def require_no_placeholder(folder: Path) -> None:
    sizes = [tensor.numel() for tensor in tensors_in(folder).values()]
    require(sizes and all(sizes), f"the saved tensors have the sizes {sizes}")


def require_stopped(act: Callable[[], object], advice: str) -> None:
    try:
        act()
    except TrainfixError as error:
        require(advice in str(error), f"the error is {error}")
    else:
        raise Wrong("it went on without the weights")
