"""What TRL gets wrong, and no patch corrects."""

from trainfix.core.bug import CRASH, SILENT, Fault, Trait, common, occasional, rare, releases
from trainfix.patches._routes import raised_through

FAULTS = [
    Fault(
        "trl-distillation-not-divided",
        summary="The experimental `GOLDTrainer` and `DistillationTrainer` do not divide their "
        "loss by the accumulation steps. A run of the first gets a warning, and one of the second "
        "none",
        symptoms=[SILENT],
        affects=releases("trl", since="0.25", fixed="1.7"),
        meets=rare("distillation with accumulation", Trait.ACCUMULATION),
        advice="Set `trainer.model_accepts_loss_kwargs = False`.",
    ),
    raised_through(
        r"\btrl[./]",
        Fault(
            "trl-dpo-import-transformers-5",
            summary="`DPOTrainer` cannot be imported: `MODEL_FOR_VISION_2_SEQ_MAPPING_NAMES` is "
            "gone",
            symptoms=[CRASH],
            affects=releases("trl", since="0.9.6", fixed="0.23")
            & releases("transformers", since="5.0"),
            meets=common("any import of DPOTrainer"),
            errors=["cannot import name 'MODEL_FOR_VISION_2_SEQ_MAPPING_NAMES'"],
            advice="Install transformers 4.",
        ),
    ),
    raised_through(
        r"trl/trainer/.*\n.*super\(\)\.__init__",
        Fault(
            "trl-old-transformers",
            summary="The trainers need transformers 4.46, though this release allows any older one",
            symptoms=[CRASH],
            affects=releases("trl", since="0.12.2", fixed="0.13")
            & releases("transformers", fixed="4.46"),
            meets=common("any of TRL's trainers"),
            errors=["Trainer.__init__() got an unexpected keyword argument 'processing_class'"],
            advice="Install transformers 4.46.",
        ),
    ),
    Fault(
        "trl-value-head-not-pickled",
        summary="A model with a value head that is spread over devices holds a local function, so "
        "it cannot be sent to a data worker that is spawned, as on Windows",
        symptoms=[CRASH],
        affects=releases("trl", since="0.8.1", fixed="1.13", untested_since="0"),
        meets=rare("a value head, with spawned data workers"),
        errors=["post_init.<locals>.set_device_hook"],
        advice="Set `dataloader_num_workers=0`.",
    ),
    Fault(
        "trl-needs-triton",
        summary="Without Triton, SFT, DPO and GRPO fail: `'NoneType' object has no attribute "
        "'apply'`",
        symptoms=[CRASH],
        affects=releases("trl", since="1.15", fixed="1.16"),
        meets=occasional("SFT, DPO or GRPO without Triton"),
        errors=["'NoneType' object has no attribute 'apply'"],
        advice="PyTorch's CUDA build for Linux has Triton.",
    ),
]
