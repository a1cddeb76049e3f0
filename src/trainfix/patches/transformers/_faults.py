"""What transformers gets wrong, and no patch corrects."""

from trainfix.core.bug import (
    CRASH,
    SILENT,
    Fault,
    RaisedElsewhere,
    Trait,
    common,
    occasional,
    rare,
    releases,
)
from trainfix.patches._routes import raised_through
from trainfix.patches.transformers._library import NEWEST

FAULTS = [
    Fault(
        "transformers-mean-loss-func",
        summary="Trainer takes a `compute_loss_func` to divide by `num_items_in_batch`. One that "
        "returns a mean gets a gradient too large by the accumulation steps, and on the newest "
        "releases by the ranks too. That stays so where `transformers-custom-loss-not-divided` "
        "warns that it cannot tell",
        symptoms=[SILENT],
        affects=releases("transformers", since="4.46", open_through=NEWEST),
        meets=rare("a mean that trainfix cannot tell"),
        advice="Set `trainer.loss_is_scaled_for_ga = False` if you get that warning.",
    ),
    Fault(
        "transformers-resume-shuffled",
        summary="A checkpoint that was written without `transformers-length-sampler-order` does "
        "not hold its epoch's order. A resume inside that epoch shuffles the rest anew, with a "
        "warning",
        symptoms=[SILENT],
        affects=releases("transformers", since="4.31", fixed="4.38", untested_since="0")
        & releases("accelerate", since="0.26"),
        meets=occasional("a mid-epoch resume of an older run"),
        advice="Resume from an epoch's end. Checkpoints written with that patch resume exactly.",
    ),
    raised_through(
        "compute_loss_func",
        Fault(
            "transformers-loss-func-no-count",
            summary="A `compute_loss_func` may be given None for `num_items_in_batch`",
            symptoms=[CRASH],
            affects=releases("transformers", since="4.46.2", fixed="4.47.1")
            | releases("transformers", since="4.48", fixed="4.48.1"),
            meets=rare("a compute_loss_func"),
            errors=[RaisedElsewhere("unsupported operand type(s) for /: 'Tensor' and 'NoneType'")],
            advice="Return a mean in that case: `transformers-accumulation-undivided` then "
            "divides it.",
        ),
    ),
    Fault(
        "transformers-batch-arguments",
        summary="`TrainingArguments` raises a `TypeError` if given `split_batches` or "
        "`dispatch_batches`",
        symptoms=[CRASH],
        affects=releases("transformers", since="4.38", fixed="4.39"),
        meets=rare("split_batches or dispatch_batches"),
        errors=["'AcceleratorConfig' object does not support item assignment"],
        advice="Put them in `accelerator_config`.",
    ),
    Fault(
        "transformers-resume-needs-torch-2-6",
        summary="Trainer refuses to read a checkpoint's optimizer, and `from_pretrained` a `.bin` "
        "file, because `torch.load` of that torch is not safe even with `weights_only`",
        symptoms=[CRASH],
        affects=releases("transformers", since="4.52", open_through=NEWEST)
        & releases("torch", fixed="2.6"),
        meets=common("any resume of Trainer"),
        errors=["we now require users to upgrade torch to at least v2.6"],
        advice="Resume with torch 2.6 or with transformers 4.51. safetensors still load.",
    ),
    raised_through(
        "deepspeed_load_checkpoint",
        Fault(
            "transformers-deepspeed-resume-no-state",
            summary="Under DeepSpeed, Trainer cannot resume from a checkpoint that has no "
            "`global_step` folder, such as one written with `save_only_model` or without DeepSpeed",
            symptoms=[CRASH],
            affects=releases("transformers", since="4.31", open_through=NEWEST)
            & releases("deepspeed"),
            meets=rare("a resume after save_only_model", Trait.DEEPSPEED),
            errors=["Can't find a valid checkpoint at"],
            advice="The optimizer's state is not there. Load the weights with `from_pretrained`, "
            "or `PeftModel.from_pretrained(..., is_trainable=True)`, and start a new run.",
        ),
    ),
]
