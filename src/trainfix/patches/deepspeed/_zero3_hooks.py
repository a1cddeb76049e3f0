"""Where ZeRO-3 puts its hooks on a model's modules."""

OFFLOAD_MODULE = "deepspeed.runtime.zero.parameter_offload"
OFFLOAD = f"{OFFLOAD_MODULE}:DeepSpeedZeRoOffload"
# It calls itself for each child. DeepSpeed 0.16.4 renamed it.
REGISTER = f"{OFFLOAD}._register_deepspeed_module"
OLD_REGISTER = f"{OFFLOAD}._register_hooks_recursively"
