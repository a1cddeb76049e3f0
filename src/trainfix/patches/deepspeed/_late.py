"""Notice engines that are older than a patch. `core/lateness.py` calls `missed_by`."""

from __future__ import annotations

import gc
import re
import sys
import weakref
from typing import Any, Collection

from trainfix.core.declaration import Patch

BUILT = "a DeepSpeed engine was built"
# The functions that DeepSpeed runs once, while it builds an engine.
_SETS_UP = re.compile(
    r"\b(__init__|_configure_\w+|initialize_\w+|_convert_to_\w+|_init_lp_to_hp_mapping"
    r"|_register_\w+|_get_trainable_parameter_groups|flatten_dense_tensors_aligned)$"
)


class _History:
    """An engine's patches, by id, as of the last apply() or revert() that changed them."""

    def __init__(self, built_under: Collection[str]) -> None:
        self.built_under = set(built_under)
        self.last_at: dict[str, object] = {}  # where training stood when each was last seen on
        self.came_at: dict[str, int] = {}  # the micro-batch
        self.sits_out: dict[str, int] = {}  # the step that was under way


_histories: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def missed_by(before: Collection[str], added: Collection[Patch]) -> list[Patch] | None:
    """The added patches whose work a live engine's set-up has missed; None if none is older."""
    late = []
    for engine in _engines():
        history = _histories.setdefault(engine, _History(before))
        position = engine.micro_steps, getattr(engine.optimizer, "micro_step_id", None)
        history.last_at.update(dict.fromkeys(before, position))
        new = [patch.id for patch in added if history.last_at.get(patch.id) != position]
        history.came_at.update(dict.fromkeys(new, engine.micro_steps))
        if new and _is_in_mid_step(engine):
            history.sits_out.update(dict.fromkeys(new, engine.global_steps))
        late += [patch for patch in added if patch.id not in history.built_under]
    if not late:
        return None
    return [
        patch
        for patch in added
        if patch in late and any(_SETS_UP.search(h.path) for h in patch.hooks)
    ]


def came_in_this_micro_batch(patch: Patch, engine: Any) -> bool:
    return engine in _histories and _histories[engine].came_at.get(patch.id) == engine.micro_steps


def came_in_mid_step(patch: Patch, engine: Any) -> bool:
    """For a patch that rescales gradients, and must not do so to only a part of a step's.

    Adam and clipping cancel a factor that all of them share, so the step may have been right.
    """
    return engine in _histories and _histories[engine].sits_out.get(patch.id) == engine.global_steps


def _is_in_mid_step(engine: Any) -> bool:
    optimizer = engine.optimizer
    counts = getattr(engine, "_is_gradient_accumulation_boundary", None) is None
    first_pass = 1 if engine.zero_optimization_stage() == 3 else 0
    return bool(
        (counts and engine.micro_steps % engine.gradient_accumulation_steps())
        or getattr(optimizer, "micro_step_id", -1) >= first_pass
        or (first_pass and getattr(optimizer, "_epilogue_ran_this_backward", False))
        or any(weight.grad is not None for weight in engine.module.parameters())
    )


def _engines() -> list[Any]:
    kind = getattr(sys.modules.get("deepspeed.runtime.engine"), "DeepSpeedEngine", None)
    if kind is None or not sys.modules["torch"].distributed.is_initialized():
        return []  # spares the search of the heap
    found = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), kind)]
    return [engine for engine in found if {"micro_steps", "optimizer"} <= vars(engine).keys()]
