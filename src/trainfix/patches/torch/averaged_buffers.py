from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

UPDATE = "torch.optim.swa_utils:AveragedModel.update_parameters"

patch = Patch(
    "torch-averaged-buffers",
    summary="`AveragedModel` keeps the buffers that the model had when it was wrapped",
    symptoms=[SILENT],
    cause="`update_parameters` never touches buffers, such as BatchNorm's running statistics.",
    fix="Copies them after each update, as later releases do. Opt-in, because it overwrites what "
    "an earlier `update_bn` computed, and that was the documented way.",
    affects=releases("torch", since="1.8", fixed="2.0", untested_since="1.6"),
    default=False,
    unpatched="the averaged model kept its first buffers, such as BatchNorm's statistics, until "
    "`update_bn` was called.",
    limits="A buffer whose name or shape differs between the two models is left alone.",
    fingerprint=Fingerprint(UPDATE, digests=["0b9902d42b16", "3ce9e0d0d023"]),
)


@patch.wrap(UPDATE, optional=True)
def copy_buffers(original: Original, self: Any, model: Any) -> None:
    original(self, model)
    if getattr(self, "use_buffers", False):  # then torch averages them
        return
    for (name, own), (its_name, its) in zip(self.module.named_buffers(), model.named_buffers()):
        # Either model may be inside a wrapper such as DDP, which adds a prefix.
        same_name = f".{name}".endswith(f".{its_name}") or its_name.endswith(f".{name}")
        if not same_name or own.shape != its.shape or own.is_sparse:
            continue
        current = its.detach().to(own)
        if patch.triggered or not own.equal(current):
            patch.trigger()
            own.detach().copy_(current)
