from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._pipeline import PIPE_ENGINE

BACKWARD = f"{PIPE_ENGINE}._exec_backward_pass"

patch = Patch(
    "deepspeed-zero0-pipeline-crash",
    summary="The pipeline engine crashes in its first backward pass without ZeRO",
    symptoms=[CRASH],
    cause="The earlier stages call autograd themselves, and the engine takes that for a user's "
    "`loss.backward()`, which it refuses without ZeRO.",
    fix="Marks those passes as the engine's own.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.18.5"),
    meets=rare("a pipeline without ZeRO", Trait.ZERO0),
    default_since="0.4.0",
    errors=["Direct calls to tensor.backward() are not supported in this configuration"],
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7787"],
    needs=["deepspeed-pipe-stage-scaling"],  # which the crash hides
    fingerprint=Fingerprint(
        BACKWARD,
        "deepspeed.runtime.engine:DeepSpeedEngine._backward_prologue",
        digests=["47a964f4c12f"],
    ),
)


# The engine's table of instructions holds the pass itself, so a wrapper on that is never called.
@patch.wrap(f"{PIPE_ENGINE}._exec_schedule")
def own_the_backward_passes(original: Original, self: Any, pipe_schedule: Any) -> Any:
    if self.is_last_stage() or self._support_torch_style_backward or not self.module.training:
        return original(self, pipe_schedule)
    patch.trigger()
    with override_attributes(self, _running_engine_backward=True):
        return original(self, pipe_schedule)
