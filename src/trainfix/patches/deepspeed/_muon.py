"""Stop before Muon takes a step that is not Muon's."""

from __future__ import annotations

from typing import Any, Callable

from trainfix.core.declaration import Original, Patch
from trainfix.core.errors import TrainfixError
from trainfix.patches.deepspeed._targets import ENGINE

REFUSES = "Raises an error that names the cause, before the first step."


def refuse_if(patch: Patch, is_met: Callable[[Any], bool], remedy: str) -> None:
    """is_met: is given DeepSpeed's optimizer, if that wraps Muon."""

    @patch.wrap(f"{ENGINE}._take_model_step")
    def refuse(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_muon(getattr(self.optimizer, "optimizer", None)) and is_met(self.optimizer):
            patch.trigger(changed_result=False)
            raise TrainfixError(f"{patch.id}: {patch.summary}. {remedy}, or use DeepSpeed 0.19.8.")
        return original(self, *args, **kwargs)


def is_zero_1_or_2(optimizer: Any) -> bool:
    return hasattr(optimizer, "single_partition_of_fp32_groups")


def _is_muon(optimizer: Any) -> bool:
    """DeepSpeed's own, which leaves the orthogonalisation to ZeRO, with a matrix to train."""
    home = getattr(type(optimizer).step, "__module__", "") if optimizer is not None else ""
    is_deepspeeds = home.startswith("deepspeed.runtime.zero.muon")
    return is_deepspeeds and any(group.get("use_muon") for group in optimizer.param_groups)
