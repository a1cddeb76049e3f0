"""What DeepSpeed gets wrong, and no patch corrects."""

from functools import partial

from trainfix.core.bug import (
    CRASH,
    SILENT,
    Fault,
    RaisedElsewhere,
    Trait,
    common,
    occasional,
    rare,
    releases,
)
from trainfix.patches._routes import raised_through
from trainfix.patches.deepspeed._library import NEWEST

deepspeed = partial(releases, "deepspeed")

FAULTS = [
    Fault(
        "deepspeed-zero3-rank-unused",
        summary="ZeRO-3 mixes up weights, hangs or crashes when the ranks run different layers",
        symptoms=[SILENT],
        affects=deepspeed(since="0.3.12", fixed="0.6.4"),
        meets=occasional("ZeRO-3, ranks on different layers", Trait.ZERO3, Trait.RANKS),
        advice="Run every layer on every rank. From 0.6.4 on, `deepspeed-rank-unused-guard` stops "
        "it.",
    ),
    Fault(
        "deepspeed-pipe-tuple-checkpoint-crash",
        summary="A pipeline stage crashes in its backward pass if its last block is checkpointed "
        "and passes on two tensors that require a gradient",
        symptoms=[CRASH],
        affects=deepspeed(since="0.18.5", open_through=NEWEST),
        meets=rare("a pipeline with checkpointing", Trait.ZERO0 | Trait.ZERO1),
        errors=["for t in ctx.deepspeed_saved_tensors:"],  # then a TypeError that says little
        advice="Leave that layer out of `checkpointable_layers`.",
    ),
    # A pipeline is patched. A loop that turns the flag off may well divide the loss itself.
    Fault(
        "deepspeed-no-allreduce-undivided-loss",
        summary="The loss is not divided by the accumulation steps while "
        "`engine.enable_backward_allreduce` is off, as after a 1-bit optimizer's warm-up",
        symptoms=[SILENT],
        affects=deepspeed(since="0.16.0", fixed="0.18.3"),
        meets=rare("enable_backward_allreduce turned off", Trait.DEEPSPEED, Trait.ACCUMULATION),
        advice="Divide the loss yourself, and pass `scale_wrt_gas=False` to `engine.backward`.",
    ),
    raised_through(
        "topkgating",
        Fault(
            "deepspeed-moe-topk-no-drop-crash",
            summary="A gate with k over 2 crashes with `drop_tokens=False`",
            symptoms=[CRASH],
            affects=deepspeed(since="0.15.0", fixed="0.17.1"),
            meets=rare("DeepSpeed's MoE with k over 2"),
            errors=["local variable 'locations'"],
        ),
    ),
    raised_through(
        r"zero_to_fp32\.py",
        Fault(
            "deepspeed-zero-to-fp32-tied-safetensors",
            summary="`zero_to_fp32` cannot write tied weights with `safe_serialization`",
            symptoms=[CRASH],
            affects=deepspeed(since="0.15.3", fixed="0.20.3"),
            meets=occasional("tied weights to safetensors"),
            errors=[RaisedElsewhere("Some tensors share memory")],
            advice="Export to the default format.",
        ),
    ),
    Fault(
        "deepspeed-zero-to-fp32-zero1-refused",
        summary="`zero_to_fp32` refuses a ZeRO-1 checkpoint, with `unknown zero stage 1`",
        symptoms=[CRASH],
        affects=deepspeed(since="0.7.0", fixed="0.10.0"),
        meets=occasional("zero_to_fp32 of ZeRO-1", Trait.ZERO1),
        errors=["unknown zero stage 1"],
        advice="Save the model's own `state_dict`, which ZeRO-1 keeps whole.",
    ),
    raised_through(
        r"(?s)in grad\b.*reduce_ipg_grads",
        Fault(
            "deepspeed-zero2-autograd-grad-crash",
            summary="`torch.autograd.grad` through the engine's output crashes under ZeRO-2",
            symptoms=[CRASH],
            affects=deepspeed(since="0.18.5", open_through=NEWEST),
            meets=rare("autograd.grad under ZeRO-2", Trait.ZERO2),
            errors=["IndexError: list index out of range"],
        ),
    ),
    raised_through(
        r"zero/stage3\.py.* in fetch_sub_module",
        Fault(
            "deepspeed-zero3-trace-crash",
            summary="ZeRO-3 crashes while it traces the model",
            symptoms=[CRASH],
            affects=deepspeed(since="0.6.0", fixed="0.6.4"),
            meets=common("any ZeRO-3", Trait.ZERO3),
            errors=["tracing error at step"],
        ),
    ),
    raised_through(
        r"torch\.u?int\d",
        Fault(
            "deepspeed-integer-params-refused",
            summary="Integer parameters are refused: under ZeRO-1 and ZeRO-2 before 0.6.7, without "
            "ZeRO before 0.10.0, and under ZeRO-3",
            symptoms=[CRASH],
            affects=deepspeed(fixed="0.12.3"),
            meets=rare("integer parameters", Trait.DEEPSPEED),
            errors=["the following parameters have dtype that is not", "Invalid data type torch."],
            advice="Keep the integers in buffers.",
        ),
    ),
    Fault(
        "deepspeed-zero1-bf16-save-crash",
        summary="ZeRO-1 in bf16 with float32 accumulation crashes when it is saved",
        symptoms=[CRASH],
        affects=deepspeed(since="0.8.3", fixed="0.11.1"),
        meets=rare("saving ZeRO-1, float32 accumulation", Trait.ZERO1, Trait.BF16),
        errors=["'BF16_Optimizer' object has no attribute 'fp16_groups'"],
    ),
    raised_through(
        r"param\.grad_accum\.data",
        Fault(
            "deepspeed-zero2-offload-crash",
            summary="ZeRO-2 with optimizer offload crashes under accumulation",
            symptoms=[CRASH],
            affects=deepspeed(since="0.10.1", fixed="0.10.2"),
            meets=common("ZeRO-2 with optimizer offload", Trait.ZERO2, Trait.OFFLOAD),
            errors=["'NoneType' object has no attribute 'data'"],
        ),
    ),
    Fault(
        "deepspeed-bf16-resume-crash",
        summary="`BF16_Optimizer` crashes when it is resumed",
        symptoms=[CRASH],
        affects=deepspeed(since="0.10.1", fixed="0.11.1"),
        meets=rare("a resume of BF16_Optimizer", Trait.ZERO0 | Trait.ZERO1, Trait.BF16),
        errors=["load_state_dict() got an unexpected keyword argument 'load_serial'"],
    ),
    raised_through(
        r"bf16_optimizer\.py",
        Fault(
            "deepspeed-bf16-cpu-crash",
            summary="`BF16_Optimizer` crashes on a CPU",
            symptoms=[CRASH],
            affects=deepspeed(since="0.14.1", fixed="0.14.4")
            & releases("torch", since="2.3", fixed="2.4"),
            meets=rare("BF16_Optimizer on CPUs", Trait.ZERO0 | Trait.ZERO1, Trait.BF16),
            errors=["A view was created in no_grad mode"],
        ),
    ),
    Fault(
        "deepspeed-decoupled-checkpoint-crash",
        summary="The decoupled checkpoint engine crashes",
        symptoms=[CRASH],
        affects=deepspeed(since="0.17.2", fixed="0.18.4"),
        meets=rare("decoupled checkpoints", Trait.DEEPSPEED, Trait.WRITER),
        errors=["'torch.multiprocessing' has no attribute 'get_start_methods'"],
    ),
    raised_through(
        "deepspeed/compile/",
        Fault(
            "deepspeed-import-custom-op",
            summary="`import deepspeed` fails, because it needs `torch.library.custom_op`",
            symptoms=[CRASH],
            affects=deepspeed(since="0.18.9", fixed="0.19.8") & releases("torch", fixed="2.4"),
            meets=common("any import of deepspeed"),
            errors=["module 'torch.library' has no attribute 'custom_op'"],
            advice="Use torch 2.4 or later.",
        ),
    ),
    Fault(
        "deepspeed-zero3-load-state-dict",
        summary="`load_state_dict` refuses whole weights for a module that ZeRO-3 has partitioned, "
        "as it does while a model is built after `TrainingArguments`",
        symptoms=[CRASH],
        affects=deepspeed(since="0.3.12", open_through=NEWEST),
        meets=rare("load_state_dict under ZeRO-3", Trait.ZERO3),
        errors=[RaisedElsewhere("the shape in current model is torch.Size([0])")],
        advice="On every rank, load inside `deepspeed.zero.GatheredParameters("
        "list(module.parameters()), modifier_rank=0)`.",
    ),
    raised_through(
        r"pydantic\.error_wrappers",
        Fault(
            "deepspeed-zeropp-options-unknown",
            summary="A config that names an option of ZeRO++ is refused, even if that is off",
            symptoms=[CRASH],
            affects=deepspeed(since="0.7.3", fixed="0.10.0"),
            meets=rare("a config that names options of ZeRO++", Trait.DEEPSPEED),
            errors=["for DeepSpeedZeroConfig"],
            advice="Remove `zero_hpz_partition_size`, `zero_quantized_weights` and "
            "`zero_quantized_gradients` from the config.",
        ),
    ),
]
