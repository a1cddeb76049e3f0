from __future__ import annotations

import inspect
import weakref
from typing import Any

from trainfix.core.bug import FindingKind, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

INIT = "torch.distributed.checkpoint.state_dict:_init_optim_state"
KNOWN = {
    f"torch.optim.{name}"
    for name in (
        *("_adafactor", "_muon", "adadelta", "adam", "adamax", "adamw"),
        *("asgd", "nadam", "radam", "rmsprop", "rprop", "sgd"),
    )
}
# What those keep for a weight. Any other entry is the script's own.
STATE = {
    *("acc_delta", "ax", "col_var", "eta", "exp_avg", "exp_avg_sq", "exp_inf", "grad_avg"),
    *("max_exp_avg_sq", "momentum_buffer", "mu", "mu_product", "prev", "row_var", "square_avg"),
    *("step", "step_size", "variance"),
}

patch = Patch(
    "torch-dcp-hidden-step",
    summary="`get_state_dict` of distributed checkpointing takes a step on a fresh optimizer",
    symptoms=[SILENT],
    cause="It makes the optimizer's state by stepping on zero gradients. The step is counted, and "
    "weight decay enters the averages. Before 2.4 it also decays the weights.",
    fix="Takes that step at a rate of zero, then puts the new state back to its starting values, "
    "in place, so that a checkpoint can still be loaded into it.",
    affects=releases("torch", since="2.2", open_through=NEWEST),
    meets=occasional("distributed checkpoints' get_state_dict"),
    shows_as=[FindingKind.HIDDEN_STEP],
    default_since="0.4.0",
    unpatched="asking for the state of a fresh optimizer counted as a step, which changed the "
    "updates that followed.",
    limits="Only for the `step` of torch's own optimizers, whose starting values are known. SGD "
    "with `dampening` has none, and is left alone. Hooks on `step` still see the extra call.",
    fingerprint=Fingerprint(INIT, digests=["0ff9389b2a97", "ef3853b6f187", "f1b50cf2d890"]),
)


@patch.wrap(INIT, optional=True)
def undo_the_step(original: Original, optim: Any) -> None:
    inner = getattr(optim, "optimizer", optim)  # accelerate and Lightning wrap theirs
    step = inspect.unwrap(getattr(type(inner), "step", len))
    if step.__module__ not in KNOWN or inner.state:
        original(optim)
        return
    rates = [group["lr"] for group in inner.param_groups]
    try:
        for group in inner.param_groups:
            group["lr"] = group["lr"] * 0
        original(optim)
    finally:
        for group, rate in zip(inner.param_groups, rates):
            group["lr"] = rate
    _report_if_used(inner, _reset(inner))


def _reset(optimizer: Any) -> list[Any]:
    """Return the tensors in which the step had left a trace."""
    traces = []
    for group in optimizer.param_groups:
        if group.get("dampening"):
            continue
        starts = {"mu": 1, "mu_product": 1, "eta": group["lr"], "step_size": group["lr"]}
        for weight in group["params"]:
            state = optimizer.state.get(weight, {})
            for key, value in state.items():
                if key not in STATE:
                    continue
                if isinstance(value, int):  # some count their steps so before 2.3
                    state[key] = 0
                if not hasattr(value, "detach"):
                    continue
                value.detach().fill_(float(starts.get(key, 0)))
                # Muon, known by `ns_steps`, keeps its decay out of the momentum.
                if key == "step" or (group.get("weight_decay") and "ns_steps" not in group):
                    traces.append(value)
    return traces


def _report_if_used(optimizer: Any, traces: list[Any]) -> None:
    """Most callers go on to load a checkpoint over this state, and never meet the bug."""
    import torch

    if not traces or traces[0].is_inference():
        return
    is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
    pending = [(weakref.ref(traces[0]), _writes(traces[0]))]

    def before_step(*_: Any) -> None:
        if not is_compiling() and pending:
            reference, writes = pending.pop()
            if reference() is not None and _writes(reference()) == writes:
                patch.trigger()

    optimizer.register_step_pre_hook(before_step)
    optimizer.register_load_state_dict_post_hook(lambda _: pending.clear())


def _writes(tensor: Any) -> int:
    return int(tensor._version + getattr(tensor, "_local_tensor", tensor)._version)
