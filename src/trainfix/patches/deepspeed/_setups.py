from trainfix.setups import Trait, common, occasional, rare

SETUPS = {
    "accumulation-scaling": common(
        "accumulation, with logits returned", Trait.DEEPSPEED, Trait.ACCUMULATION
    ),
    "autograd-grad-divided": rare(
        "autograd.grad with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION
    ),
    "bf16-buffers": common("half precision with float32 buffers", Trait.DEEPSPEED, Trait.HALF),
    "bf16-cpu-crash": rare("BF16_Optimizer on CPUs", Trait.ZERO0 | Trait.ZERO1, Trait.BF16),
    "bf16-destroy": rare("destroying a bf16 reference model", Trait.DEEPSPEED, Trait.BF16),
    "bf16-last-microbatch": rare(
        "ZeRO-1, bf16, float32 accumulation",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "bf16-resume-crash": rare("a resume of BF16_Optimizer", Trait.ZERO0 | Trait.ZERO1, Trait.BF16),
    "bf16-two-forwards": rare(
        "ZeRO-1, bf16, two forward calls",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "bf16-unreduced-grads": occasional(
        "ZeRO-0 or 1, bf16, float32 accumulation",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "cosine-past-end": rare("WarmupCosineLR past its last step", Trait.DEEPSPEED, Trait.WARMUP),
    "cpu-flat-buffer": rare("ZeRO-1 or 2 on CPUs", Trait.ZERO12),
    "cpu-unreduced-grads": rare("ZeRO-1 or 2 on CPUs", Trait.ZERO12),
    "decoupled-checkpoint-crash": rare("decoupled checkpoints", Trait.DEEPSPEED, Trait.WRITER),
    "empty-param-group": common("an empty parameter group, as in LoRA", Trait.DEEPSPEED),
    "engine-quantizer": occasional("initialize() without model_parameters", Trait.DEEPSPEED),
    "fast-writer-weights-only": rare(
        "a resume with checkpoint.writer", Trait.DEEPSPEED, Trait.WRITER
    ),
    "frozen-param-group": occasional("ZeRO with an all-frozen group", Trait.ZERO),
    "hpz-accumulation": rare("hpZ with accumulation", Trait.ZERO3, Trait.HPZ, Trait.ACCUMULATION),
    "hpz-stale-resume": rare("a resume under hpZ", Trait.ZERO3, Trait.HPZ),
    "ignored-output": occasional("a loss that ignores a model's output", Trait.DEEPSPEED),
    "import-before-torch-2-4": common("any import of deepspeed"),
    "import-custom-op": common("any import of deepspeed"),
    "import-numpy-bufsize": common("any import of deepspeed"),
    "import-on-torch-2-6": common("any import of deepspeed"),
    "import-torch-elastic": common("any import of deepspeed"),
    "import-torch-six": common("any import of deepspeed"),
    "integer-params-refused": rare("integer parameters", Trait.DEEPSPEED),
    "load-module-only": rare("ZeRO, a load with load_module_only", Trait.ZERO),
    "mics-skipped-layer": rare("MiCS with a skipped layer", Trait.ZERO3, Trait.MICS),
    "moe-clipping": rare("clipping experts in float32, no ZeRO", Trait.ZERO0, Trait.FP32),
    "moe-expert-scale": rare("expert parallelism", Trait.DEEPSPEED),
    "moe-fused-clipping": rare("clipping experts with FusedAdam", Trait.ZERO0, Trait.HALF),
    "moe-topk-drops": rare("DeepSpeed's MoE with k over 2"),
    "moe-topk-no-drop-crash": rare("DeepSpeed's MoE with k over 2"),
    "muon-bf16-optimizer": rare(
        "Muon with float32 accumulation", Trait.ZERO1, Trait.MUON, Trait.BF16
    ),
    "muon-loss-scale": rare("Muon in fp16 under ZeRO-1 or 2", Trait.ZERO12, Trait.MUON, Trait.FP16),
    "muon-lost-momentum": rare("Muon with several matrices", Trait.ZERO12, Trait.MUON),
    "muon-offload": rare("Muon with optimizer offload", Trait.ZERO12, Trait.MUON, Trait.OFFLOAD),
    "muon-partial": rare("Muon under ZeRO-1 or 2", Trait.ZERO12, Trait.MUON),
    "muon-without-zero": rare("Muon without ZeRO", Trait.ZERO0, Trait.MUON),
    "offload-accumulation": common(
        "ZeRO-1 or 2, offload, accumulation", Trait.ZERO12, Trait.OFFLOAD
    ),
    "offload-set-grad-norm": rare("offload, gradients set by hand", Trait.ZERO, Trait.OFFLOAD),
    "offload-unused-grads": occasional(
        "ZeRO-1 or 2, offload, a skipped layer", Trait.ZERO12, Trait.OFFLOAD
    ),
    "onecycle-beta2": rare("OneCycle with Adam", Trait.ONE_CYCLE),
    "onecycle-group-lists": rare("OneCycle with a rate for each group", Trait.ONE_CYCLE),
    "onecycle-stairs": rare("OneCycle with stairs", Trait.ONE_CYCLE),
    "pipe-checkpoint-embedding": rare("a pipeline with checkpointing", Trait.ZERO0 | Trait.ZERO1),
    "pipe-clipping": rare("clipping a float32 pipeline, no ZeRO", Trait.ZERO0, Trait.FP32),
    "pipe-eval-batches": rare("a pipeline's eval_batch()", Trait.ZERO0 | Trait.ZERO1),
    "pipe-frozen-tied": rare("a pipeline with a frozen tied weight", Trait.ZERO0 | Trait.ZERO1),
    "pipe-nested-outputs": rare("a pipeline that returns a tuple", Trait.ZERO0 | Trait.ZERO1),
    "pipe-stage-scaling": rare("a pipeline of several stages", Trait.ZERO0 | Trait.ZERO1),
    "pipe-tuple-checkpoint-crash": rare("a pipeline with checkpointing", Trait.ZERO0 | Trait.ZERO1),
    "pipe-undivided-loss": rare("a pipeline with micro-batches", Trait.ZERO0 | Trait.ZERO1),
    "rank-unused-guard": occasional("ZeRO, ranks on different layers", Trait.ZERO, Trait.RANKS),
    "resume-weights-only": common("a resume, or zero_to_fp32"),
    "scale-wrt-gas": common("Trainer with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION),
    "scale-wrt-gas-sticks": rare(
        "both kinds of backward call, mixed", Trait.DEEPSPEED, Trait.ACCUMULATION
    ),
    "tensor-backward-end": occasional("loss.backward(), reentrant checkpoints", Trait.DEEPSPEED),
    "tensor-backward-repeated": rare("two loss.backward() calls in a row", Trait.DEEPSPEED),
    "tensor-backward-scaling": occasional(
        "loss.backward() with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION
    ),
    "tensor-backward-side-loss": rare(
        "loss.backward() with a penalty term", Trait.DEEPSPEED, Trait.ACCUMULATION
    ),
    "two-forwards": occasional("one loss from two forward calls", Trait.DEEPSPEED),
    "warmup-first-step": common("DeepSpeed's warm-up schedulers", Trait.WARMUP),
    "warmup-group-rates": occasional("WarmupLR with a rate for each group", Trait.WARMUP),
    "warmup-resume-rate": rare("a warm-up resumed without optimizer", Trait.WARMUP),
    "zero-autograd-none-grad": rare("ZeRO-1 or 2, a None gradient", Trait.ZERO12),
    "zero-clipping-ignored": common(
        "ZeRO-1 or 2, clipping, not fp16", Trait.ZERO12, Trait.BF16 | Trait.FP32
    ),
    "zero-count-used-params": common("any ZeRO", Trait.ZERO),
    "zero-discarded-grads": rare("ZeRO, zero_grad() to drop a batch", Trait.ZERO),
    "zero-fp16-communication": common(
        "ZeRO in float32 or bf16", Trait.ZERO, Trait.BF16 | Trait.FP32
    ),
    "zero-frozen-decay": occasional("weight decay with frozen weights", Trait.DEEPSPEED),
    "zero-int-first-param": rare("an integer first parameter", Trait.DEEPSPEED),
    "zero-repeated-backward": occasional("ZeRO-1 or 2, several backward calls", Trait.ZERO12),
    "zero-size-param": rare("ZeRO-1 or 2, an empty parameter", Trait.DEEPSPEED),
    "zero-startup-step": common("any ZeRO, or bf16", Trait.DEEPSPEED, Trait.ZERO | Trait.BF16),
    "zero-to-fp32-empty": common("an export with zero_to_fp32"),
    "zero-to-fp32-frozen": occasional("zero_to_fp32 with frozen weights"),
    "zero-to-fp32-integer-buffers": rare("zero_to_fp32, large integers"),
    "zero-to-fp32-tied": occasional("zero_to_fp32 with tied weights"),
    "zero-to-fp32-tied-safetensors": occasional("tied weights to safetensors"),
    "zero-to-fp32-zero1-refused": occasional("zero_to_fp32 of ZeRO-1", Trait.ZERO1),
    "zero0-bf16": occasional(
        "bf16 without ZeRO", Trait.ZERO0 | Trait.ZERO1, Trait.BF16, Trait.ZERO0 | Trait.FP32_SUMS
    ),
    "zero0-bf16-resume": occasional(
        "a resume in bf16 without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "zero0-fp16-loss-scale": occasional("fp16 without ZeRO", Trait.ZERO0, Trait.FP16),
    "zero0-fp16-no-step": occasional("fp16 Adam without ZeRO", Trait.ZERO0, Trait.FP16),
    "zero0-frozen-decay": rare(
        "frozen half-precision weights, no ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "zero0-half-clipping": rare(
        "model-parallel clipping without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "zero0-hysteresis": rare("fp16 hysteresis without ZeRO", Trait.ZERO0, Trait.FP16),
    "zero0-pipeline-crash": rare("a pipeline without ZeRO", Trait.ZERO0),
    "zero0-startup-step": occasional(
        "half precision without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUMS,
    ),
    "zero1-bf16-save-crash": rare("saving ZeRO-1, float32 accumulation", Trait.ZERO1, Trait.BF16),
    "zero1-export-frozen": occasional("zero_to_fp32 of ZeRO-1, frozen weights", Trait.ZERO1),
    "zero1-fp32-accumulation": rare(
        "ZeRO-1 with float32 accumulation", Trait.ZERO1, Trait.FP32_SUMS
    ),
    "zero1-fp32-recount": rare("ZeRO-1 with float32 accumulation", Trait.ZERO1, Trait.FP32_SUMS),
    "zero1-offload-wrong": occasional("ZeRO-1 with optimizer offload", Trait.ZERO1, Trait.OFFLOAD),
    "zero1-overlap-unused": rare(
        "ZeRO-1, overlap_comm, a skipped layer", Trait.ZERO1, Trait.OVERLAP
    ),
    "zero1-partial-overflow": occasional("ZeRO-1 when gradients overflow", Trait.ZERO1),
    "zero1-rank-unused": occasional("ZeRO-1, ranks on different layers", Trait.ZERO1, Trait.RANKS),
    "zero1-resume-differs": common("a resume under ZeRO-1 or 2", Trait.ZERO12),
    "zero2-accumulation": common("ZeRO-2 with accumulation", Trait.ZERO2, Trait.ACCUMULATION),
    "zero2-autograd-grad-crash": rare("autograd.grad under ZeRO-2", Trait.ZERO2),
    "zero2-none-grads": common("ZeRO-2 with overlap_comm", Trait.ZERO2, Trait.OVERLAP),
    "zero2-offload-crash": common("ZeRO-2 with optimizer offload", Trait.ZERO2, Trait.OFFLOAD),
    "zero2-rank-unused": occasional("ZeRO-2, ranks on different layers", Trait.ZERO12, Trait.RANKS),
    "zero2-round-robin": common("ZeRO-2 with contiguous gradients", Trait.ZERO2),
    "zero3-compiled-child": occasional("ZeRO-3 with torch.compile", Trait.ZERO3),
    "zero3-delegating-module": occasional("ZeRO-3 with PEFT's modules_to_save", Trait.ZERO3),
    "zero3-frozen-group": occasional("ZeRO-3 with an all-frozen group", Trait.ZERO3),
    "zero3-gloo-gather": rare("ZeRO-3 over Gloo", Trait.ZERO3),
    "zero3-inexact-update": occasional("ZeRO-3 without overlap_comm", Trait.ZERO3),
    "zero3-inflight-params": occasional("ZeRO-3 with a skipped layer", Trait.ZERO3),
    "zero3-late-module": rare("ZeRO-3, a module added later", Trait.ZERO3),
    "zero3-mixed-dtypes": occasional("ZeRO-3 with mixed parameter types", Trait.ZERO3),
    "zero3-rank-unused": occasional("ZeRO-3, ranks on different layers", Trait.ZERO3, Trait.RANKS),
    "zero3-restored-hooks": occasional("ZeRO-3 with TRL's generation", Trait.ZERO3),
    "zero3-trace-crash": common("any ZeRO-3", Trait.ZERO3),
    "zero3-unused-grads": occasional("ZeRO-3 with a skipped layer", Trait.ZERO3),
    "zero3-zero-size-param": rare("ZeRO-3, an empty parameter", Trait.ZERO3),
}
