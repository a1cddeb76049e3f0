"""See the calls of every `nn.Module` for a while."""

from __future__ import annotations

import sys
from typing import Any, Callable


def watch_calls(before_call: Callable[[Any], None]) -> Any:
    """Return a handle to remove. None in a job that compiles, where a new hook recompiles all."""
    frames = getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", None)
    if getattr(frames, "seen", None):
        return None
    torch = sys.modules["torch"]
    is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling

    def hook(module: Any, inputs: object) -> None:
        if not is_compiling():
            before_call(module)

    return torch.nn.modules.module.register_module_forward_pre_hook(hook)
