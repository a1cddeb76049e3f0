"""A key in an optimizer's saved group, which says that a patch was on.

Distributed checkpointing reads only the keys of the state that it is to fill, and refuses a
checkpoint that lacks one. So that state is first given the checkpoint's marks in place of its own.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from trainfix.core.declaration import Original, Patch

PREFIX = "trainfix_"
PLANNER = "torch.distributed.checkpoint.default_planner:DefaultLoadPlanner"


def keep(patch: Patch) -> None:
    patch.wrap(f"{PLANNER}.set_up_planner", optional=True)(_with_the_checkpoints_marks)


def _with_the_checkpoints_marks(
    original: Original, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, state_dict, *args, **kwargs)
    saved = getattr(self.metadata, "state_dict_metadata", {})
    paths = getattr(self, "mappings", {})
    for key in filter(_is_a_mark, paths.keys() ^ saved.keys()):
        group_key, _, mark = key.rpartition(".")
        if f"{group_key}.lr" not in paths:
            continue
        path = paths[f"{group_key}.lr"][:-1]
        group = functools.reduce(operator.getitem, path, state_dict)
        if key in saved:
            group[mark] = self.state_dict[key] = None
            paths[key] = (*path, mark)
        else:
            del group[mark], self.state_dict[key], paths[key]
    return result


def _is_a_mark(key: Any) -> bool:
    return "param_groups." in str(key) and key.rpartition(".")[2].startswith(PREFIX)
