"""How to tell the two sides of each release that a patch here turns on. See `core/edges.py`."""

from functools import partial

from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._targets import (
    ENGINE,
    OLD_ZERO_2,
    ZERO_1_AND_2,
    ZERO_3,
    ZERO_3_COORDINATOR,
)

edge = partial(Edge, "deepspeed")

SCHEDULES = "deepspeed.runtime.lr_schedules"
OPTIMIZER_MOVED = edge("0.5.9", ZERO_1_AND_2)
REGISTER_RENAMED = edge(
    "0.16.4",
    "deepspeed.runtime.zero.parameter_offload:DeepSpeedZeRoOffload._register_deepspeed_module",
)
BF16_OPTIMIZER_CAME = edge("0.6.3", f"{ENGINE}._configure_bf16_optimizer")

EDGES = {
    "_window": [edge("0.15.3", "deepspeed.utils.tensor_fragment:safe_set_full_grad")],
    "_zero": [OPTIMIZER_MOVED],
    "empty_param_group": [Edge("torch", "2.10")],  # it decides only whether the patch triggers
    "frozen_param_group": [
        BF16_OPTIMIZER_CAME,
        edge("0.8.0", f"{ZERO_3}._get_trainable_parameter_groups"),
        edge("0.11.1"),  # where deepspeed-zero3-frozen-group takes over
    ],
    "hpz_accumulation": [
        edge("0.10.3"),  # to drop copies that upstream drops too is right
        edge(
            "0.13.2",
            ZERO_3_COORDINATOR,
            text=r"quantize[\s\S]*def __release_param\((?![^)]*backward)",
        ),
    ],
    "hpz_stale_resume": [edge("0.18.3")],  # it decides only whether the patch triggers
    "import_torch_six": [OPTIMIZER_MOVED],
    "load_module_only": [
        edge("0.13.0", f"{ENGINE}.load_checkpoint", text="not load_module_only"),
    ],
    "moe_expert_scale": [
        edge("0.10.0", f"{ZERO_1_AND_2}.average_tensor", text="prev_process_group"),
        edge("0.12.4", f"{ZERO_1_AND_2}.allreduce_and_scatter"),
        edge("0.13.1", f"{ZERO_1_AND_2}.average_tensor", text="divide=False"),
        edge("0.14.1", f"{ENGINE}._reduce_expert_gradients", text="dp_world_size"),
    ],
    "offload_accumulation": [
        edge("0.15.2", f"{ZERO_1_AND_2}.__init__", text="INITIAL_MICRO_STEP_ID"),
        edge(
            "0.19.0", f"{ZERO_1_AND_2}.copy_grads_in_partition", text="micro_step_id > 0|first_use"
        ),
    ],
    "rank_unused_guard": [edge("0.6.4")],  # its targets are older
    "warmup_first_step": [
        edge("0.12.3", f"{SCHEDULES}:WarmupCosineLR"),
        Edge("torch", "2.0", "torch.optim.lr_scheduler:LRScheduler"),
    ],
    "warmup_resume_rate": [
        edge("0.3.9", f"{SCHEDULES}:WarmupLR.get_last_lr"),
        edge("0.12.3", f"{SCHEDULES}:WarmupCosineLR"),
    ],
    "zero0_bf16": [edge("0.18.3", f"{ENGINE}._backward_post_hook")],
    "zero0_frozen_decay": [
        edge("0.10.0", f"{ENGINE}._get_gradients_for_reduction", text="requires_grad")
    ],
    "zero1_fp32_accumulation": [edge("0.16.5", f"{ZERO_1_AND_2}.process_gradients")],
    "zero1_rank_unused": [
        edge(
            "0.4.5",
            f"{OLD_ZERO_2}.reduce_gradients",
            f"{ZERO_1_AND_2}.reduce_gradients",
            text=r"for param in group:[\s\S]*is (not )?None",
        ),
    ],
    "zero3_compiled_child": [REGISTER_RENAMED],
    "zero3_delegating_module": [REGISTER_RENAMED],
    "zero3_inexact_update": [edge("0.5.9", ZERO_3)],
    "zero3_inflight_params": [
        edge("0.10.0", "deepspeed.runtime.zero.partition_parameters", text="ds_secondary_tensor"),
        edge(
            "0.13.2",
            ZERO_3_COORDINATOR,
            text=r"\A(?=[\s\S]*quantiz)[\s\S]*def __release_param\((?![^)]*backward)",
        ),
    ],
    "zero3_late_module": [edge("0.16.5", f"{ENGINE}._forward_prologue")],
    "zero3_restored_hooks": [REGISTER_RENAMED],
    "zero3_unused_grads": [edge("0.9.2", f"{ZERO_3}.partition_grads")],
    "zero_discarded_grads": [
        edge("0.5.8", f"{ENGINE}.set_gradient_accumulation_boundary"),
        edge("0.18.3", f"{ENGINE}._backward_post_hook"),
        *map(edge, ("0.10.1", "0.17.6", "0.19.0", "0.19.8")),  # these decide only the trigger
    ],
    "zero_fp16_communication": [edge("0.7.1"), edge("0.8.2")],  # they decide only the trigger
    "zero_frozen_decay": [
        OPTIMIZER_MOVED,
        edge("0.6.1", f"{ZERO_1_AND_2}.__init__", text="trainable_parameters"),
        BF16_OPTIMIZER_CAME,
        edge("0.8.0", f"{ZERO_3}._get_trainable_parameter_groups"),
    ],
    "zero_int_first_param": [
        edge("0.12.3", "deepspeed.runtime.zero.partition_parameters", text="dtype_params")
    ],
    "zero_repeated_backward": [
        edge("0.18.5", f"{ZERO_1_AND_2}._clear_param_grad_only"),
        edge("0.19.8", f"{ZERO_1_AND_2}._use_compact_grad_partition_buffer"),
    ],
    "zero_size_param": [
        edge("0.7.3", "deepspeed.utils.mixed_precision_linkage:_init_lp_to_hp_mapping")
    ],
    "zero_startup_step": [BF16_OPTIMIZER_CAME],
}
