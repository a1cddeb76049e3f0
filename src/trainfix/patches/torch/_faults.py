"""What torch gets wrong, and no patch corrects."""

from functools import partial

from trainfix.core.faults import CRASH, Fault, releases

torch = partial(releases, "torch")

FAULTS = [
    Fault(
        "torch-swalr-weights-only",
        CRASH,
        torch(since="2.6", fixed="2.10"),
        "The state of `SWALR` holds a function, which `torch.load` refuses",
        "Remove `anneal_func` from the state before saving it.",
    ),
    Fault(
        "torch-plateau-added-group",
        CRASH,
        torch(fixed="2.6"),
        "`ReduceLROnPlateau` raises `IndexError` when it lowers the rate after `add_param_group`",
        "Append to the scheduler's `min_lrs` for each new group.",
    ),
]
