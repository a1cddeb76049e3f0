"""Who called backward: which line of the job, and through which library."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, NamedTuple

# They divide the loss by the accumulation steps for their user.
_DRIVERS = ("accelerate", "deepspeed", "lightning", "pytorch_lightning", "transformers")
_PASSED_THROUGH = (*_DRIVERS, "contextlib", "lightning_fabric", "torch", "trainfix.checking")


class Caller(NamedTuple):
    site: str
    driver: str
    is_stock: bool


def caller() -> Caller:
    frame: FrameType | None = sys._getframe(1)
    driver, trainer = "", None
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in _DRIVERS:
            driver = module.partition(".")[0]
        if module == "transformers.trainer" and frame.f_code.co_name == "training_step":
            trainer = frame.f_locals["self"]
        if not f"{module}.".startswith(_LIBRARIES):
            site = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            return Caller(site, driver, trainer is not None and _is_stock(trainer))
        frame = frame.f_back
    return Caller("", driver, False)


_LIBRARIES = tuple(
    f"{package}." for package in (*_PASSED_THROUGH, "trainfix.core", "trainfix.patches")
)


def _is_stock(trainer: Any) -> bool:
    model = getattr(trainer.model, "get_base_model", lambda: trainer.model)()
    makers = (type(model).forward, type(trainer).compute_loss)
    has_own = getattr(trainer, "compute_loss_func", None) or trainer.label_smoother
    return not has_own and all(maker.__module__.startswith("transformers.") for maker in makers)
