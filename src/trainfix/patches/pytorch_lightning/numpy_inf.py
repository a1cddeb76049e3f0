from __future__ import annotations

import math
import sys
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

CALLBACKS = "pytorch_lightning.callbacks"

patch = Patch(
    "pytorch-lightning-numpy-inf",
    summary="With NumPy 2, `ModelCheckpoint` and `EarlyStopping` fail, and so a default Trainer",
    symptoms=[CRASH],
    cause="They start from `np.Inf`, which NumPy 2 dropped. torchmetrics 1.5.2 puts it back.",
    fix="Gives NumPy that name while they are made.",
    affects=releases("pytorch_lightning", since="1.5", fixed="2.1", untested_since="0")
    & releases("numpy", since="2.0")
    & releases("torchmetrics", fixed="1.5.2"),
    meets=common("checkpoints or early stopping"),
    errors=["`np.Inf` was removed in the NumPy 2.0 release"],
    default_since="0.7.0",
    fingerprint=Fingerprint(
        f"{CALLBACKS}.model_checkpoint:ModelCheckpoint.__init_monitor_mode",
        digests=["232f8adb7324"],
    ),
)


@patch.wrap(f"{CALLBACKS}.early_stopping:EarlyStopping.__init__")
@patch.wrap(f"{CALLBACKS}.model_checkpoint:ModelCheckpoint._ModelCheckpoint__init_monitor_mode")
def with_the_old_name(original: Original, *args: Any, **kwargs: Any) -> None:
    numpy = vars(sys.modules["numpy"])
    if "Inf" not in numpy:  # else the program has put it back itself
        patch.trigger()
    with override_name(numpy, "Inf", math.inf):
        original(*args, **kwargs)
