from trainfix.setups import Trait, common, occasional

SETUPS = {
    "deepspeed-no-sync": common("DeepSpeed with accumulation", Trait.DEEPSPEED),
    "import-old-hub": common("any import of accelerate"),
    "keep-torch-compile": common("any Trainer"),
    "no-sync-loss-scale": occasional(
        "accumulate() under ZeRO-0 or ZeRO-1", Trait.ZERO0 | Trait.ZERO1, Trait.ACCUMULATION
    ),
    "optimizer-train-eval": common("any Trainer"),
    "prefetch-bucket-float": common('DeepSpeed with an "auto" prefetch size', Trait.DEEPSPEED),
    "resume-epoch": common("a resume in mid-epoch"),
    "resume-weights-only": common("a resume with load_state()"),
    "sampler-epoch": occasional("your own sampler on several ranks", Trait.RANKS),
    "shuffle-by-epoch": common("shuffled data on several ranks", Trait.RANKS),
    "shuffle-seed": common("shuffled data on several ranks", Trait.RANKS),
}
