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
# For each engine, the patches that it was built under, and the micro-batch at which others came.
_built_under: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
_came_at: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()


def missed_by(before: Collection[str], added: Collection[Patch]) -> list[Patch] | None:
    """The added patches whose work a live engine's set-up has missed; None if none is older."""
    late = []
    for engine in _engines():
        had = _built_under.setdefault(engine, set(before))
        _came_at.setdefault(engine, {}).update({one.id: engine.micro_steps for one in added})
        late += [patch for patch in added if patch.id not in had]
    if not late:
        return None
    return [one for one in added if one in late and any(_SETS_UP.search(h.path) for h in one.hooks)]


def came_in_this_micro_batch(patch: Patch, engine: Any) -> bool:
    return bool(_came_at.get(engine, {}).get(patch.id) == engine.micro_steps)


def _engines() -> list[Any]:
    kind = getattr(sys.modules.get("deepspeed.runtime.engine"), "DeepSpeedEngine", None)
    if kind is None or not sys.modules["torch"].distributed.is_initialized():
        return []  # spares the search of the heap
    found = [one for one in gc.get_objects() if issubclass(type(one), kind)]
    return [engine for engine in found if "micro_steps" in vars(engine)]
