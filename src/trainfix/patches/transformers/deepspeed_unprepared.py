from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

LOOP = "transformers.trainer:Trainer._inner_training_loop"

patch = Patch(
    "transformers-deepspeed-unprepared",
    summary="Trainer builds no DeepSpeed engine unless the config names an optimizer or scheduler",
    symptoms=[CRASH],
    cause="It has accelerate prepare the model only if the scheduler is DeepSpeed's placeholder.",
    fix="Shows it a placeholder, and prepares the model and the optimizer without that. Trainer "
    "keeps its own scheduler, as in the releases before and after.",
    affects=releases("transformers", since="5.1", fixed="5.2")
    & releases("deepspeed")
    & releases("accelerate"),
    meets=common("a DeepSpeed config with no scheduler", Trait.DEEPSPEED),
    default_since="0.6.0",
    # On a GPU the model, which DeepSpeed would have moved there, fails first.
    errors=["'NoneType' object has no attribute 'backward'", "tensors to be on the same device"],
    traceback=Traceback(is_like_a_slip=True),
    fingerprint=Fingerprint(LOOP, digests=["7bd3be0c4f5f"]),
)


@patch.wrap(LOOP)
def build_the_engine(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from accelerate.utils import DummyScheduler

    if not self.is_deepspeed_enabled:
        return original(self, *args, **kwargs)
    wrap_model, prepare = self._wrap_model, self.accelerator.prepare
    placeholder, until_prepared = DummyScheduler(None), contextlib.ExitStack()

    def show_the_placeholder(*inputs: Any, **options: Any) -> Any:
        until_prepared.close()
        model = wrap_model(*inputs, **options)
        if model is self.model and not isinstance(self.lr_scheduler, DummyScheduler):
            until_prepared.enter_context(override_name(vars(self), "lr_scheduler", placeholder))
            until_prepared.enter_context(
                override_name(vars(self.accelerator), "prepare", prepare_the_rest)
            )
        return model

    def prepare_the_rest(*objects: Any, **options: Any) -> Any:
        until_prepared.close()
        if objects[-1] is not placeholder:
            return prepare(*objects, **options)
        patch.trigger()
        return (*prepare(*objects[:-1], **options), self.lr_scheduler)

    with until_prepared:
        until_prepared.enter_context(override_name(vars(self), "_wrap_model", show_the_placeholder))
        return original(self, *args, **kwargs)
