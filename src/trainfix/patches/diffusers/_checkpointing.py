"""The row for a model whose `_set_gradient_checkpointing` is called once for each module."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Iterator

from trainfix.core.gate import Gate
from trainfix.patches._changes import Row
from trainfix.patches._changes.row import owner_and_name, wrapped
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._overrides import override_name

HOOK = "_set_gradient_checkpointing"


class OldCheckpointingHook(Row):
    key = f"def ModelMixin.{HOOK}(module, value)"
    errors = (f"{HOOK}() got an unexpected keyword argument 'enable'",)

    def __init__(self, when: Gate) -> None:
        advice = "Remove the override: `ModelMixin` now finds the modules itself."
        super().__init__(f"diffusers.models.modeling_utils:ModelMixin.{HOOK}", when, advice)

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[OldCheckpointingHook], target: str) -> Iterator[None]:
        (row,), base = rows, owner_and_name(target)[0]
        with contextlib.ExitStack() as stack:
            for name in ("enable_gradient_checkpointing", "disable_gradient_checkpointing"):
                stack.enter_context(wrapped(base, name, row._switch, row.patch))
            yield

    def _switch(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        model = args[0]
        hook = getattr(model, HOOK, None)
        if not _is_old(hook) or not would_stop(TypeError):
            return original(*args, **kwargs)
        self.act()
        with override_name(vars(model), HOOK, functools.partial(_for_each_module, model, hook)):
            return original(*args, **kwargs)


def _is_old(hook: Any) -> bool:
    parameters = inspect.signature(hook).parameters if hook else {}
    takes_more = any(found.kind is found.VAR_KEYWORD for found in parameters.values())
    return "value" in parameters and "enable" not in parameters and not takes_more


def _for_each_module(
    model: Any, hook: Any, enable: bool, gradient_checkpointing_func: Any = None
) -> None:
    model.apply(functools.partial(hook, value=enable))
    for module in model.modules() if enable else ():
        if getattr(module, "gradient_checkpointing", False):  # today's blocks call this function
            module._gradient_checkpointing_func = gradient_checkpointing_func
