"""What TRL gets wrong, and no patch corrects."""

from trainfix.core.faults import CRASH, HANG, SILENT, Fault, releases

FAULTS = [
    Fault(
        "trl-dpo-truncation-mode",
        SILENT,
        releases("trl", since="0.12", fixed="0.14"),
        "DPO ignores `truncation_mode`, and cuts the end off each row that is over `max_length`",
        "Set `max_prompt_length` well below `max_length`.",
    ),
    Fault(
        "trl-dpo-early-extra-eos",
        SILENT,
        releases("trl", since="0.12", fixed="0.14"),
        "DPO appends an EOS to each chat completion, after the one that the template wrote",
    ),
    Fault(
        "trl-sft-early-labels-ignored",
        SILENT,
        releases("trl", since="0.8.1", fixed="0.16.1"),
        "SFTTrainer's default collator replaces the `labels` of a tokenized dataset with its "
        "tokens, or fails if their lengths differ. Read from source",
        "Pass a `DataCollatorForSeq2Seq`.",
    ),
    Fault(
        "trl-gkd-mixture",
        SILENT,
        releases("trl", since="0.11", fixed="0.16"),
        "GKD mixes the teacher's and the student's distributions with their weights swapped",
        "Keep `beta` at 0.5.",
    ),
    Fault(
        "trl-gkd-generation-prompt",
        SILENT,
        releases("trl", since="0.11.3", fixed="0.13"),
        "`DataCollatorForChatML`, which GKD uses, ends each row with the start of another turn",
    ),
    Fault(
        "trl-grpo-unmasked-padding",
        SILENT,
        releases("trl", since="0.14", fixed="0.15"),
        "GRPO scores completions with no attention mask, and without the sampling temperature",
        "Use one prompt a micro-batch, and `temperature=1`.",
    ),
    Fault(
        "trl-grpo-scale-rewards",
        SILENT,
        releases("trl", since="0.22", fixed="0.22.2"),
        "GRPO mixes up the values of `scale_rewards`: the default does not scale, and `none` does",
    ),
    Fault(
        "trl-distillation-not-divided",
        SILENT,
        releases("trl", since="0.25", fixed="1.7"),
        "The experimental `GOLDTrainer` and `DistillationTrainer` do not divide their loss by the "
        "accumulation steps. Read from source",
        "Set `trainer.model_accepts_loss_kwargs = False`.",
    ),
    Fault(
        "trl-orpo-gathers-logits",
        HANG,
        releases("trl", since="0.14", fixed="0.17"),
        "On several ranks, ORPO and CPO gather logits whose lengths differ from rank to rank",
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
        "trl-dpo-divergence-as-text",
        SILENT,
        releases("trl", since="0.28", fixed="0.29"),
        "DPO uses the reverse KL divergence whatever `f_divergence_type` says: the configuration "
        "turns it into a string, and the loss compares that with an enum's members",
        "Set `trainer.f_divergence_type` to a member of `FDivergenceType`.",
    ),
    Fault(
        "trl-needs-triton",
        CRASH,
        releases("trl", since="1.15", fixed="1.16"),
        "Without Triton, SFT, DPO and GRPO fail: `'NoneType' object has no attribute 'apply'`",
        "PyTorch's CUDA build for Linux has Triton.",
    ),
]
