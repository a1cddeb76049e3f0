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
        "the ranks too. That stays so where `transformers-custom-loss-not-divided` warns that it "
        "cannot tell",
        "Set `trainer.loss_is_scaled_for_ga = False` if you get that warning.",
    ),
    Fault(
        "transformers-eval-loss-times-ranks",
        SILENT,
        releases("transformers", since="4.57", open_through=NEWEST),
        "On several ranks, `eval_loss` is too large by their number if the model takes keyword "
        "arguments and returns a mean, as most classifiers do. The weights are not affected",
        "Set `average_tokens_across_devices=False`.",
    ),
    Fault(
        "transformers-resume-shuffled",
        SILENT,
        releases("transformers", since="4.31", fixed="4.38", untested_since="0")
        & releases("accelerate", since="0.26"),
        "A run that resumes inside an epoch shuffles the rest of it anew, so rows repeat or are "
        "lost",
        "Resume from an epoch's end.",
    ),
    Fault(
        "transformers-resume-loss-scale",
        SILENT,
        releases("transformers", since="4.31", fixed="4.49", untested_since="0"),
        "An fp16 run resumes with the initial loss scale, and skips steps until that has come down "
        "again. Read from source, as it needs a GPU",
        "Train in bf16, or under DeepSpeed, which saves its own scale.",
    ),
    Fault(
        "transformers-callback-state-stale",
        SILENT,
        releases("transformers", since="4.41", fixed="4.45"),
        "A checkpoint holds its callbacks' state as it was when training began, so early stopping "
        "resumes with all its patience. Read from source",
    ),
    Fault(
        "transformers-loss-func-no-count",
        CRASH,
        releases("transformers", since="4.46.2", fixed="4.47.1")
        | releases("transformers", since="4.48", fixed="4.48.1"),
        "A `compute_loss_func` may be given None for `num_items_in_batch`",
        "Return a mean in that case: `transformers-accumulation-undivided` then divides it.",
    ),
    Fault(
        "transformers-deepspeed-peft-resume",
        CRASH,
        releases("transformers", since="4.37", fixed="4.38", untested_since="0")
        & releases("deepspeed")
        & releases("peft"),
        "A PEFT model cannot resume under DeepSpeed: its frozen weights are `Missing key(s)`",
    ),
    Fault(
        "transformers-deepspeed-unprepared",
        CRASH,
        releases("transformers", since="5.1", fixed="5.2") & releases("deepspeed"),
        "Trainer builds no DeepSpeed engine unless the config names a scheduler: "
        "`'NoneType' object has no attribute 'backward'`",
        "Put `optimizer` and `scheduler` in DeepSpeed's config.",
    ),
    Fault(
        "transformers-batch-arguments",
        CRASH,
        releases("transformers", since="4.38", fixed="4.39"),
        "`TrainingArguments` raises a `TypeError` if given `split_batches` or `dispatch_batches`",
        "Put them in `accelerator_config`.",
    ),
]
