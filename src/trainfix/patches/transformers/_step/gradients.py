"""The gradients that a step has summed so far, where the weights hold them."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.patches.transformers._step.run import Run

_SAMPLES = 4


def scale(run: Run, factor: float) -> bool:
    """Returns whether there were any."""
    held = _gradients(run)
    with torch.no_grad():
        for gradient in held:
            gradient.mul_(factor)
    return bool(held)


def fingerprint(run: Run) -> str:
    """It changes when code edits them. An edit of `.data` shows only in the values."""
    held = [getattr(gradient, "_local_tensor", gradient) for gradient in _gradients(run)]
    samples = held[:: max(len(held) // _SAMPLES, 1)]
    sums = [gradient.detach().sum(dtype=torch.float32).tolist() for gradient in samples]
    return repr([sums, [gradient._version for gradient in held]])


def are_local(run: Run, model: Any) -> bool:
    """Whether this micro-batch's stay on the weights, apart from those of other ranks."""
    trainer = run.trainer
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        return False
    is_alone = trainer.accelerator.num_processes == 1
    return is_alone or not getattr(model, "require_backward_grad_sync", True)


def _gradients(run: Run) -> list[Any]:
    """A loss may have weights of its own, which only the optimizer knows."""
    trainer = run.trainer
    groups = getattr(trainer.optimizer, "param_groups", ())
    weights = [*trainer.model.parameters(), *(w for group in groups for w in group["params"])]
    held = (weight.grad for weight in weights)
    return list({id(gradient): gradient for gradient in held if gradient is not None}.values())
