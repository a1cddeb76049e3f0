"""What DeepSpeed itself puts into a checkpoint, beyond tensors and plain containers."""

from __future__ import annotations

import sys

from trainfix.patches._weights_only import Globals, numpy_rng_state

_CLASSES = (
    "deepspeed.checkpoint.universal_checkpoint.SubparamShape",
    "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler",
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "deepspeed.runtime.zero.config.ZeroStageEnum",
    "deepspeed.utils.tensor_fragment.fragment_address",
)

OWN_CLASSES = (
    "A class of your own in a checkpoint, as in `client_state`, is still refused: pass it to "
    "`torch.serialization.add_safe_globals`."
)


def saved_by_deepspeed() -> Globals:
    found = numpy_rng_state()  # the curriculum's data sampler saves it
    for path in _CLASSES:
        module, _, name = path.rpartition(".")
        if hasattr(sys.modules.get(module), name):
            found[path] = getattr(sys.modules[module], name)
    return found
