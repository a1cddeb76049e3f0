"""What accelerate gets wrong, and no patch corrects."""

from trainfix.core.bug import CRASH, SILENT, Fault, rare, releases
from trainfix.patches.accelerate._library import NEWEST

FAULTS = [
    Fault(
        "accelerate-newer-config-file",
        summary="`accelerate launch` refuses a config file that a newer release wrote",
        symptoms=[CRASH],
        affects=releases("accelerate", fixed="0.29"),
        meets=rare("a config file from a newer accelerate"),
        errors=[
            "ClusterConfig.__init__() got an unexpected keyword argument",
            "had unknown keys (",
        ],
        advice="Remove the keys that the error names, such as `debug` and `enable_cpu_affinity`.",
    ),
    Fault(
        "accelerate-fused-step-skipped",
        summary="When an fp16 overflow makes a fused optimizer skip a step, accelerate does not "
        "notice. So the schedule moves on all the same, and `optimizer_step_was_skipped` "
        "is false. To notice, every step would have to wait for the GPU",
        symptoms=[SILENT],
        affects=releases("accelerate", since="0.22", open_through=NEWEST),
        meets=rare("an fp16 overflow with a fused optimizer"),
        advice='If those few steps matter, use bf16 or `optim="adamw_torch"`.',
    ),
]
