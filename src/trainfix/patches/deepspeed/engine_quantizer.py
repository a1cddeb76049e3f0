from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-engine-quantizer",
    summary="The optimizer that the config names is never built unless model_parameters is passed",
    symptoms=[CRASH],
    cause="Without `model_parameters` the engine builds no optimizer, scheduler or quantizer, and "
    "training then dies on whichever it reaches first. With only the missing attribute supplied, "
    "the run skips steps for overflow and never trains.",
    fix="When the config names an optimizer and the caller passes neither an optimizer nor "
    "parameters, passes the model's trainable parameters. `engine.quantizer` defaults to None.",
    affects=releases("deepspeed", since="0.3.10", fixed="0.7.4", untested_since="0"),
    meets=occasional("initialize() without model_parameters", Trait.DEEPSPEED),
    default_since="0.1.0",
    errors=[
        "'DeepSpeedEngine' object has no attribute 'quantizer'",
        "object has no attribute 'dp_process_group'",
        "__ipg_bucket_flat_buffer'",
        "'DeepSpeedZeRoOffload' object has no attribute 'backward'",
        "zero stage 2 requires an optimizer",
        "must provide optimizer during init in order to use backward",
    ],
    links=[
        "https://github.com/deepspeedai/DeepSpeed/issues/1837",
        "https://github.com/deepspeedai/DeepSpeed/pull/2410",
    ],
    limits="An engine meant only for inference should have no optimizer in its config: with one, "
    "it now gets the optimizer and its memory, as it does from 0.7.4. If the model has a "
    "submodule named `quantizer`, reach it through `engine.module`.",
    needs=["deepspeed-zero2-round-robin"],
    fingerprint=Fingerprint(
        f"{ENGINE}.__init__",
        digests=[
            "5089ea04d00c",
            "3240396b36c9",
            "227f95e8ade1",
            "799257bc0e24",
            "739f5cff66cc",
            "f83ebcc7bed7",
            "fa0337cdef55",
            "a506f7ad493b",
        ],
    ),
)

patch.add(f"{ENGINE}.quantizer", None)


class _NotPassed(list):  # type: ignore[type-arg]
    """Empty, and so as false as None, until the engine has read its config."""


@patch.wrap(f"{ENGINE}.__init__")
def leave_room_for_parameters(
    original: Original,
    self: Any,
    args: Any,
    model: Any,
    optimizer: Any = None,
    model_parameters: Any = None,
    *rest: Any,
    **options: Any,
) -> None:
    if optimizer is None and model_parameters is None:
        model_parameters = _NotPassed()
    original(self, args, model, optimizer, model_parameters, *rest, **options)


@patch.wrap(f"{ENGINE}._configure_distributed_model")
def supply_parameters(original: Original, self: Any, model: Any) -> None:
    """By now the engine has parsed the config, in whichever form it came, and moved the model."""
    original(self, model)
    parameters = self.client_model_parameters
    if isinstance(parameters, _NotPassed):
        self.client_model_parameters = None
        if self.optimizer_name() is not None:
            patch.trigger()
            parameters += [parameter for parameter in model.parameters() if parameter.requires_grad]
