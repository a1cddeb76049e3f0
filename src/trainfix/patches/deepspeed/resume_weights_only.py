from __future__ import annotations

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches import _weights_only
from trainfix.patches.deepspeed._checkpoints import OWN_CLASSES, saved_by_deepspeed

patch = Patch(
    "deepspeed-resume-weights-only",
    summary="DeepSpeed cannot read its own checkpoints on torch 2.6 and later",
    symptoms=[CRASH],
    cause="DeepSpeed saves its loss scaler and a few other objects, then loads them with a bare "
    "`torch.load`. From 2.6 that refuses every class that it has not been told about.",
    fix="Allows those classes, only inside DeepSpeed's own loading code: `load_checkpoint`, "
    "`zero_to_fp32`, and universal checkpoints. `weights_only` stays on.",
    affects=releases("deepspeed", fixed="0.16.0") & releases("torch", since="2.6"),
    meets=common("a resume, or zero_to_fp32"),
    traceback=Traceback(
        loader=r"((torch|nebula)_checkpoint_engine|zero_to_fp32|ds_to_universal)\.py"
        r"|deepspeed/checkpoint/|load_hp_checkpoint_state",
        allows=r"(deepspeed|numpy)\.",
    ),
    default_since="0.1.0",
    errors=[_weights_only.REFUSAL],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8500"],
    limits=f"{OWN_CLASSES} The `zero_to_fp32.py` in a checkpoint's folder is a process of its "
    "own, so trainfix must be on there too.",
    fingerprint=Fingerprint(
        "deepspeed.utils.zero_to_fp32:parse_optim_states",
        digests=["efc82fc98d47", "0e54248c425d", "21e71c9d67c1", "86a874ff7c79"],
    ),
)

_weights_only.allow(
    patch,
    saved_by_deepspeed,
    inside=[
        "deepspeed.runtime.checkpoint_engine.*:load",
        "deepspeed.runtime.*:load_hp_checkpoint_state*",
        "deepspeed.checkpoint.*",
        "*zero_to_fp32:*",  # also the copy that each checkpoint holds
        "ds_to_universal:*",
    ],
)
