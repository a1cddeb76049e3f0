"""What TRL gets wrong, and no patch corrects."""

from trainfix.core.faults import CRASH, SILENT, Fault, releases

FAULTS = [
    Fault(
        "trl-distillation-not-divided",
        SILENT,
        releases("trl", since="0.25", fixed="1.7"),
        "The experimental `GOLDTrainer` and `DistillationTrainer` do not divide their loss by the "
        "accumulation steps. A run of the first gets a warning, and one of the second none",
        "Set `trainer.model_accepts_loss_kwargs = False`.",
    ),
    Fault(
        "trl-dpo-import-transformers-5",
        CRASH,
        releases("trl", since="0.9.6", fixed="0.23") & releases("transformers", since="5.0"),
        "`DPOTrainer` cannot be imported: `MODEL_FOR_VISION_2_SEQ_MAPPING_NAMES` is gone",
        "Install transformers 4.",
    ),
    Fault(
        "trl-old-transformers",
        CRASH,
        releases("trl", since="0.12.2", fixed="0.13") & releases("transformers", fixed="4.46"),
        "The trainers need transformers 4.46, though this release allows any older one",
        "Install transformers 4.46.",
    ),
    Fault(
        "trl-needs-triton",
        CRASH,
        releases("trl", since="1.15", fixed="1.16"),
        "Without Triton, SFT, DPO and GRPO fail: `'NoneType' object has no attribute 'apply'`",
        "PyTorch's CUDA build for Linux has Triton.",
    ),
]
