"""Under DeepSpeed, the note is one more key in the state of the scheduler or of the optimizer.

DeepSpeed ignores it there, and keeps it out of `client_state`. It goes wherever that state goes,
with any checkpoint engine. A load that leaves that state out starts it afresh, footing and all.
"""

from __future__ import annotations

from typing import Any

from trainfix.core import footing
from trainfix.core.declaration import Original, Patch
from trainfix.core.gate import Gate

KEY = "trainfix_footing"


def keep_with_scheduler(patch: Patch, scheduler: str) -> None:
    """scheduler: "module:Class". Each of its objects is an owner."""
    patch.wrap(f"{scheduler}.state_dict")(_with_note)
    patch.wrap(f"{scheduler}.load_state_dict")(_from_the_scheduler)


def keep_with_optimizer(patch: Patch, optimizer: str, when: Gate) -> None:
    """optimizer: "module:Class" of one that has a state for each rank, as ZeRO's do."""
    patch.wrap(f"{optimizer}.state_dict", when=when, optional=True)(_with_note)
    patch.wrap(f"{optimizer}.load_state_dict", when=when, optional=True)(_from_the_shards)


def _with_note(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    state = original(self, *args, **kwargs)
    state[KEY] = footing.note(self)
    return state


def _from_the_scheduler(original: Original, self: Any, sd: Any) -> Any:
    footing.resume(sd.get(KEY), self)
    return original(self, sd)


def _from_the_shards(
    original: Original, self: Any, state_dict_list: Any, *args: Any, **kwargs: Any
) -> Any:
    shards = [state for state in state_dict_list or () if state]  # a rank may read only its own
    if shards and kwargs.get("load_optimizer_states", True):
        footing.resume(shards[0].get(KEY), self)
    return original(self, state_dict_list, *args, **kwargs)
