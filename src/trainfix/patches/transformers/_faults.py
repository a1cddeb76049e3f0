"""What transformers gets wrong, and no patch corrects."""

from trainfix.core.faults import CRASH, SILENT, Fault, releases
from trainfix.patches.transformers._library import NEWEST

FAULTS = [
    Fault(
        "transformers-mean-loss-func",
        SILENT,
        releases("transformers", since="4.46", open_through=NEWEST),
        "Trainer takes a `compute_loss_func` to divide by `num_items_in_batch`. One that returns a "
        "mean gets a gradient too large by the accumulation steps, and on the newest releases by "
        "the ranks too",
        "From 4.47, divide a sum by `num_items_in_batch`.",
    ),
    Fault(
        "transformers-batch-arguments",
        CRASH,
        releases("transformers", since="4.38", fixed="4.39"),
        "`TrainingArguments` raises a `TypeError` if given `split_batches` or `dispatch_batches`",
        "Put them in `accelerator_config`.",
    ),
]
