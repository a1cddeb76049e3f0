"""What torch gets wrong, and no patch corrects."""

from functools import partial

from trainfix.core.bug import CRASH, SILENT, Fault, Trait, rare, releases
from trainfix.patches._routes import raised_through

torch = partial(releases, "torch")

FAULTS = [
    Fault(
        "torch-fsdp2-cpu-sums",
        summary="On CPUs, `fully_shard` sums the ranks' gradients, as Gloo ignores the request to "
        "average them",
        symptoms=[SILENT],
        affects=torch(since="2.7", fixed="2.10"),  # 2.9 was not run
        meets=rare("fully_shard on several CPU ranks", Trait.RANKS, Trait.FSDP2),
        advice="Train on GPUs, or divide the loss by the number of ranks.",
    ),
    Fault(
        "torch-swalr-weights-only",
        summary="The state of `SWALR` holds a function, which `torch.load` refuses",
        symptoms=[CRASH],
        affects=torch(since="2.6", fixed="2.10"),
        meets=rare("a resume with SWALR"),
        advice="Remove `anneal_func` from the state before saving it.",
    ),
    raised_through(
        r"self\.min_lrs\[i\]",
        Fault(
            "torch-plateau-added-group",
            summary="`ReduceLROnPlateau` raises `IndexError` when it lowers the rate after "
            "`add_param_group`",
            symptoms=[CRASH],
            affects=torch(fixed="2.6"),
            meets=rare("ReduceLROnPlateau, add_param_group"),
            errors=["IndexError: list index out of range"],
            advice="Append to the scheduler's `min_lrs` for each new group.",
        ),
    ),
]
