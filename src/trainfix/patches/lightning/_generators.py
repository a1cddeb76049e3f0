"""The states of a process's random generators, in plain types that any `torch.load` accepts."""

from __future__ import annotations

import base64
import random
import sys
from typing import Any, Dict

from trainfix.patches.lightning import _loaders

State = Dict[str, Any]


def state_of(trainer: Any) -> State:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    _, words, gauss = random.getstate()
    state: State = {"python": [list(words), gauss], "torch": _text_of(torch.get_rng_state())}
    state["loaders"] = [_text_of(loader.get_state()) for loader in _of_the_loaders(trainer)]
    numpys = numpy.random.get_state() if numpy else None
    if isinstance(numpys, tuple):  # else the script has given NumPy another kind of generator
        state["numpy"] = [numpys[0], numpys[1].tolist(), *numpys[2:]]
    device = trainer.strategy.root_device
    if _has_a_generator(device):
        state[device.type] = _text_of(getattr(torch, device.type).get_rng_state(device))
    return state


def restore(trainer: Any, state: State) -> None:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    words, gauss = state["python"]
    random.setstate((random.getstate()[0], tuple(words), gauss))
    torch.set_rng_state(_tensor_of(state["torch"]))
    own = _of_the_loaders(trainer)
    if len(own) == len(state["loaders"]):
        for generator, text in zip(own, state["loaders"]):
            generator.set_state(_tensor_of(text))
    if numpy and "numpy" in state and isinstance(numpy.random.get_state(), tuple):
        numpy.random.set_state(tuple(state["numpy"]))
    device = trainer.strategy.root_device
    if _has_a_generator(device) and device.type in state:
        getattr(torch, device.type).set_rng_state(_tensor_of(state[device.type]), device)


def loaders_of(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def samplers_in(loader: Any) -> list[Any]:
    batches = getattr(loader, "batch_sampler", None)
    samplers = [getattr(holder, "sampler", None) for holder in (loader, batches)]
    found = [batches, *samplers, *map(_loaders.wrapped_by, samplers)]
    return [generator for generator in found if generator is not None]


def _of_the_loaders(trainer: Any) -> list[Any]:
    """A loader that keeps its place restores these itself."""
    plain = [loader for loader in loaders_of(trainer) if not _loaders.any_keeps_its_place([loader])]
    holders = [holder for loader in plain for holder in (loader, *samplers_in(loader))]
    found = {
        id(generator): generator
        for generator in (getattr(holder, "generator", None) for holder in holders)
    }
    return [value for value in found.values() if isinstance(value, sys.modules["torch"].Generator)]


def _has_a_generator(device: Any) -> bool:
    return bool(device.type == "cuda" and sys.modules["torch"].cuda.is_initialized())


def _text_of(tensor: Any) -> str:
    return base64.b64encode(bytes(tensor.tolist())).decode()


def _tensor_of(text: str) -> Any:
    torch = sys.modules["torch"]
    return torch.tensor(list(base64.b64decode(text)), dtype=torch.uint8, device="cpu")
