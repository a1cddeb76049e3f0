"""Where DeepSpeed keeps the classes that several patches act on."""

ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
# The optimizer of ZeRO stages 1 and 2, from 0.5.9 on, and stage 2's before that.
ZERO_1_AND_2 = "deepspeed.runtime.zero.stage_1_and_2:DeepSpeedZeroOptimizer"
OLD_ZERO_2 = "deepspeed.runtime.zero.stage2:FP16_DeepSpeedZeroOptimizer"
ZERO_3 = "deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3"
