"""What DeepSpeed gets wrong, and no patch corrects."""

from functools import partial

from trainfix.core.faults import CRASH, SILENT, Fault, releases
from trainfix.patches.deepspeed._library import NEWEST

deepspeed = partial(releases, "deepspeed")

FAULTS = [
    Fault(
        "deepspeed-zero3-rank-unused",
        SILENT,
        deepspeed(since="0.3.12", fixed="0.6.4"),
        "ZeRO-3 mixes up weights, hangs or crashes when the ranks run different layers",
        "Run every layer on every rank. From 0.6.4 on, `deepspeed-rank-unused-guard` stops it.",
    ),
    Fault(
        "deepspeed-muon-lost-momentum",
        SILENT,
        deepspeed(since="0.19.7", fixed="0.19.8"),
        "Under ZeRO-1 or ZeRO-2, Muon keeps the momentum of only the last matrix of a partition",
        "Use DeepSpeed 0.19.8.",
    ),
    Fault(
        "deepspeed-pipe-tuple-checkpoint-crash",
        CRASH,
        deepspeed(since="0.18.5", open_through=NEWEST),
        "A pipeline stage crashes in its backward pass if its last block is checkpointed and "
        "passes on two tensors that require a gradient",
        "Leave that layer out of `checkpointable_layers`.",
    ),
    Fault(
        "deepspeed-moe-topk-no-drop-crash",
        CRASH,
        deepspeed(since="0.15.0", fixed="0.17.1"),
        "A gate with k over 2 crashes with `drop_tokens=False`",
    ),
    Fault(
        "deepspeed-zero-to-fp32-tied-safetensors",
        CRASH,
        deepspeed(since="0.15.3", fixed="0.20.3"),
        "`zero_to_fp32` cannot write tied weights with `safe_serialization`",
        "Export to the default format.",
    ),
    Fault(
        "deepspeed-zero-to-fp32-zero1-refused",
        CRASH,
        deepspeed(since="0.7.0", fixed="0.10.0"),
        "`zero_to_fp32` refuses a ZeRO-1 checkpoint, with `unknown zero stage 1`",
        "Save the model's own `state_dict`, which ZeRO-1 keeps whole.",
    ),
    Fault(
        "deepspeed-zero2-autograd-grad-crash",
        CRASH,
        deepspeed(since="0.18.5", open_through=NEWEST),
        "`torch.autograd.grad` through the engine's output crashes under ZeRO-2",
    ),
    Fault(
        "deepspeed-zero3-trace-crash",
        CRASH,
        deepspeed(since="0.6.0", fixed="0.6.4"),
        "ZeRO-3 crashes while it traces the model",
    ),
    Fault(
        "deepspeed-integer-params-refused",
        CRASH,
        deepspeed(fixed="0.12.3"),
        "Integer parameters are refused: under ZeRO-1 and ZeRO-2 before 0.6.7, without ZeRO before "
        "0.10.0, and under ZeRO-3",
        "Keep the integers in buffers.",
    ),
    Fault(
        "deepspeed-zero1-bf16-save-crash",
        CRASH,
        deepspeed(since="0.8.3", fixed="0.11.1"),
        "ZeRO-1 in bf16 with float32 accumulation crashes when it is saved",
    ),
    Fault(
        "deepspeed-zero2-offload-crash",
        CRASH,
        deepspeed(since="0.10.1", fixed="0.10.2"),
        "ZeRO-2 with optimizer offload crashes",
    ),
    Fault(
        "deepspeed-bf16-resume-crash",
        CRASH,
        deepspeed(since="0.10.1", fixed="0.11.1"),
        "`BF16_Optimizer` crashes when it is resumed",
    ),
    Fault(
        "deepspeed-bf16-cpu-crash",
        CRASH,
        deepspeed(since="0.14.1", fixed="0.14.4") & releases("torch", since="2.3", fixed="2.4"),
        "`BF16_Optimizer` crashes on a CPU",
    ),
    Fault(
        "deepspeed-decoupled-checkpoint-crash",
        CRASH,
        deepspeed(since="0.17.2", fixed="0.18.4"),
        "The decoupled checkpoint engine crashes",
    ),
    Fault(
        "deepspeed-import-custom-op",
        CRASH,
        deepspeed(since="0.18.9", fixed="0.19.8") & releases("torch", fixed="2.4"),
        "`import deepspeed` fails, because it needs `torch.library.custom_op`",
        "Use torch 2.4 or later.",
    ),
]
