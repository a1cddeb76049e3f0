"""What an Accelerator has prepared takes the footing of the state that it loads."""

from __future__ import annotations

import os
import weakref
from contextvars import ContextVar
from typing import Any

from trainfix.core import footing
from trainfix.core.declaration import Original, Patch

HOME = "accelerate.accelerator"

_acting: ContextVar[Any] = ContextVar("accelerator", default=None)
_resumed: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # each one's note
# For a loader that was prepared before a resume: the seed that its ranks shuffled by.
saved_seeds: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def keep(patch: Patch) -> None:
    for target, fix in (
        ("Accelerator.save_state", _noting_who_acts),
        ("Accelerator.load_state", _noting_who_acts),
        # Only these two are given the folder that automatic naming chose.
        ("save_accelerator_state", _with_note),
        ("load_accelerator_state", _taking_up_the_note),
        ("Accelerator.prepare_data_loader", _on_the_same_footing),
    ):
        patch.wrap(f"{HOME}:{target}", optional=True)(fix)


def _noting_who_acts(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    token = _acting.set(self)
    try:
        return original(self, *args, **kwargs)
    finally:
        _acting.reset(token)


def _with_note(original: Original, output_dir: Any, *args: Any, **kwargs: Any) -> Any:
    from trainfix.patches._footing import files

    result, accelerator = original(output_dir, *args, **kwargs), _acting.get()
    if accelerator is not None and _writes(accelerator):
        shared = [
            getattr(loader, "synchronized_generator", None) for loader in _loaders_of(accelerator)
        ]
        seeds = [generator and generator.initial_seed() for generator in shared]
        files.write(output_dir, {**footing.note(accelerator), "seeds": seeds}, _sealed(output_dir))
    return result


def _taking_up_the_note(original: Original, input_dir: Any, *args: Any, **kwargs: Any) -> Any:
    from trainfix.patches._footing import files

    accelerator = _acting.get()
    if accelerator is not None:
        optimizers = [
            getattr(optimizer, "optimizer", None) for optimizer in accelerator._optimizers
        ]
        loaders = _loaders_of(accelerator)
        owners = (accelerator, *loaders, *map(_collator_of, loaders), *optimizers)
        note = _resumed[accelerator] = files.resume(input_dir, _sealed(input_dir), *owners)
        saved_seeds.update(zip(loaders, (note or {}).get("seeds", ())))
    return original(input_dir, *args, **kwargs)


def _on_the_same_footing(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    loader = original(self, *args, **kwargs)
    if self in _resumed:
        footing.resume(_resumed[self], loader, _collator_of(loader))
    return loader


def _loaders_of(accelerator: Any) -> list[Any]:
    return list(getattr(accelerator, "_dataloaders", ()))


def _collator_of(loader: Any) -> Any:
    return getattr(loader, "collate_fn", None)


def _writes(accelerator: Any) -> bool:
    on_each = getattr(getattr(accelerator, "project_configuration", None), "save_on_each_node", 0)
    return bool(accelerator.is_local_main_process if on_each else accelerator.is_main_process)


def _sealed(folder: Any) -> bytes:
    from trainfix.patches._footing import files

    return files.sample_of(os.path.join(folder, "optimizer.bin"))
