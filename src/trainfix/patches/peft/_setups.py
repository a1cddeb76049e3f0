from trainfix.setups import common, occasional, rare

SETUPS = {
    "distributed-tensor": common("adding any adapter"),
    "import-cache": common("any import of peft"),
    "import-old-accelerate": common("any import of peft"),
    "lorafa-scaling": rare("LoRA-FA with several ranks or alphas"),
    "loraplus-embedding": rare("LoRA+ on an embedding"),
    "merge-lora-bias": rare("merging with lora_bias=True"),
    "newer-adapter": occasional("loading a newer PEFT's adapter"),
    "misread-patterns": rare("some layers of experts, or two patterns"),
    "rslora-rescaled": rare("rescaling an rsLoRA adapter"),
    "scaled-embedding-dora": rare("merging DoRA on Gemma's embedding"),
    "scaled-embedding-merge": rare("merging LoRA on Gemma's embedding"),
    "scaled-trainable-tokens": rare("trainable tokens in Gemma"),
    "weighted-adapter-patterns": rare("add_weighted_adapter, rsLoRA or patterns"),
    "weighted-adapter-sign": rare("add_weighted_adapter, a negative weight"),
}
