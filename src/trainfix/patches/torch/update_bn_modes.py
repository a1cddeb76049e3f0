from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

UPDATE = "torch.optim.swa_utils:update_bn"

patch = Patch(
    "torch-update-bn-modes",
    summary="`update_bn` leaves every submodule in the mode of the whole model",
    symptoms=[SILENT],
    cause="It remembers only the top module's mode. A BatchNorm or dropout that was frozen with "
    "`eval()` is then training, and an `AveragedModel` around a model in `eval()` is too.",
    fix="Gives each submodule its own mode back.",
    affects=releases("torch", since="1.8", fixed="2.16", untested_since="1.6"),
    meets=rare("update_bn with mixed train and eval"),
    default_since="0.4.0",
    unpatched="`update_bn` switched submodules between `eval()` and `train()` for good.",
    limits="Frozen BatchNorm layers still get new statistics from `update_bn` itself.",
    fingerprint=Fingerprint(UPDATE, digests=["5b3c904fea6c", "b4104b6eaccf"]),
)


@patch.wrap(UPDATE, optional=True)
def keep_modes(original: Original, loader: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    before = [(module, module.training) for module in model.modules()]
    result = original(loader, model, *args, **kwargs)
    # torch gives all one mode. Any other was chosen by the script's own `train` method.
    modes = [
        (module, was if module.training == model.training else module.training)
        for module, was in before
    ]
    for module, mode in modes:  # parents first, as `train` reaches their children
        if module.training != mode:
            patch.trigger()
            module.train(mode)
    for module, mode in modes:  # a later parent may have switched a child that it shares
        module.training = mode
    return result
