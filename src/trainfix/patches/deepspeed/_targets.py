"""Where DeepSpeed keeps the classes that several patches act on, and when they moved."""

from trainfix.core.edges import Edge

ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
# The optimizer of ZeRO stages 1 and 2, from 0.5.9 on, and stage 2's before that.
ZERO_1_AND_2 = "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer"
OLD_ZERO_2 = "deepspeed.runtime.zero.stage2:FP16_DeepSpeedZeroOptimizer"
ZERO_3 = "deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3"
ZERO_3_COORDINATOR = (
    "deepspeed.runtime.zero.partitioned_param_coordinator:PartitionedParameterCoordinator"
)
# The optimizer of ZeRO-1 with bf16 weights and float32 accumulation.
BF16_OPTIMIZER = "deepspeed.runtime.bf16_optimizer:BF16_Optimizer"
# The optimizers of half precision without ZeRO: around FusedAdam, and around any other.
FUSED_HALF_OPTIMIZER = "deepspeed.runtime.fp16.fused_optimizer:FP16_Optimizer"
HALF_OPTIMIZER = "deepspeed.runtime.fp16.unfused_optimizer:FP16_UnfusedOptimizer"

OPTIMIZER_MOVED = Edge("0.5.9", ZERO_1_AND_2)
MUON_CAME = Edge("0.17.6", "deepspeed.runtime.zero.muon.original_muon:muon_update")
BF16_OPTIMIZER_CAME = Edge("0.6.3", f"{ENGINE}._configure_bf16_optimizer")
REGISTER_RENAMED = Edge(
    "0.16.4",
    "deepspeed.runtime.zero.parameter_offload:DeepSpeedZeRoOffload._register_deepspeed_module",
)
