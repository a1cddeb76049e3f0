"""What torch gets wrong, and no patch corrects."""

from functools import partial

from trainfix.core.bug import CRASH, SILENT, Fault, Trait, occasional, rare, releases
from trainfix.patches._routes import loaded_by, raised_through
from trainfix.patches._weights_only import REFUSAL
from trainfix.patches.torch._library import NEWEST

torch = partial(releases, "torch")
FRAMEWORKS = r"\b(transformers|accelerate|deepspeed|peft|(pytorch_)?lightning(_fabric)?)/"
COPIED = "zero_to_fp32|_load_rng_state"  # from a framework, whose patch serves the copy too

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
    loaded_by(
        rf"^(?!.*({FRAMEWORKS}|{COPIED})).",
        Fault(
            "torch-own-load-weights-only",
            summary="A program's own `torch.load` refuses its checkpoint, which holds more than "
            "tensors and plain values",
            symptoms=[CRASH],
            affects=torch(since="2.6", open_through=NEWEST),
            meets=occasional("your own torch.load of more than tensors"),
            errors=[REFUSAL],
            advice="If you trust the file, give the class that the error names to "
            "`torch.serialization.add_safe_globals` before the load.",
        ),
    ),
    raised_through(
        r"__init__\((data_source|dataset|None)",
        Fault(
            "torch-sampler-data-source",
            summary="A sampler passes its dataset to `Sampler.__init__`, which no longer takes it",
            symptoms=[CRASH],
            affects=torch(since="2.10", open_through=NEWEST),  # 2.8 and 2.9 were not run
            meets=rare("super().__init__(data_source) in a sampler"),
            errors=["object.__init__() takes exactly one argument"],
            advice="Call `super().__init__()` with no argument.",
        ),
    ),
]
