"""Which patches cure which finding.

A row gives a patch, the kinds of finding that its bug shows as, and what the job must use. Each
word of that is needed, and "a|b" takes either. Only a patch whose gate holds the job is named.
"""

from __future__ import annotations

from typing import AbstractSet, Iterable

_WRONG = "differs unreduced last-only lost old factor apart"
_DEEPSPEED = {
    "accumulation-scaling": ("engine-weight divided-twice miscounted", "deepspeed accumulation"),
    "bf16-last-microbatch": (_WRONG, "zero1 bf16 fp32-sum ranks"),
    "bf16-two-forwards": (_WRONG, "zero1 bf16 fp32-sum"),
    "bf16-unreduced-grads": (_WRONG, "zero0|zero1 bf16 fp32-sum ranks"),
    "cpu-unreduced-grads": ("unreduced factor differs", "zero1|zero2 ranks"),
    "empty-param-group": ("misaligned other-group", "deepspeed"),
    "hpz-stale-resume": ("working-copy apart", "zero3"),
    "mics-skipped-layer": (_WRONG, "mics"),
    "moe-clipping": ("clipping", "experts"),
    "moe-expert-scale": ("differs factor", "experts"),
    "offload-accumulation": (_WRONG, "zero1|zero2 offload"),
    "offload-unused-grads": ("old differs", "zero1|zero2 offload"),
    "pipe-checkpoint-embedding": ("no-gradient", "pipeline"),
    "pipe-clipping": ("clipping differs", "pipeline clipping"),
    "pipe-nested-outputs": ("engine-weight", "pipeline"),
    "pipe-stage-scaling": ("engine-weight", "pipeline"),
    "pipe-undivided-loss": ("engine-weight undivided", "pipeline"),
    "scale-wrt-gas": ("engine-weight divided-twice miscounted", "deepspeed accumulation"),
    "tensor-backward-end": (_WRONG, "deepspeed"),
    "tensor-backward-repeated": (_WRONG, "deepspeed accumulation"),
    "tensor-backward-scaling": ("engine-weight", "deepspeed accumulation"),
    "two-forwards": (_WRONG, "deepspeed"),
    "warmup-first-step": ("first-step", "deepspeed"),
    "warmup-group-rates": ("one-rate", "deepspeed"),
    "zero-clipping-ignored": ("clipping", "zero1|zero2"),
    "zero-fp16-communication": ("differs lost", "zero1|zero2|zero3"),
    "zero-frozen-decay": ("frozen-moves", "zero1|zero2|zero3"),
    "zero-repeated-backward": (_WRONG, "zero1|zero2 accumulation"),
    "zero-startup-step": ("hidden-step working-copy", "zero1|zero2|zero3"),
    "zero0-bf16": (f"{_WRONG} engine-weight", "zero0 bf16"),
    "zero0-bf16-resume": ("working-copy", "zero0 bf16"),
    "zero0-fp16-loss-scale": ("engine-weight factor", "zero0 fp16"),
    "zero0-fp16-no-step": ("lost no-step", "zero0 fp16"),
    "zero0-frozen-decay": ("frozen-moves", "zero0"),
    "zero0-half-clipping": ("clipping differs", "zero0 clipping bf16|fp16"),
    "zero0-startup-step": ("hidden-step working-copy", "zero0"),
    "zero1-fp32-accumulation": (_WRONG, "zero1 fp32-sum"),
    "zero1-fp32-recount": (_WRONG, "zero1 fp32-sum accumulation"),
    "zero1-offload-wrong": (_WRONG, "zero1 offload"),
    "zero1-overlap-unused": (_WRONG, "zero1 accumulation ranks"),
    "zero1-partial-overflow": ("skipped", "zero1"),
    "zero1-rank-unused": (_WRONG, "zero1 ranks unused"),
    "zero2-accumulation": ("last-only differs", "zero2 accumulation"),
    "zero2-rank-unused": (_WRONG, "zero1|zero2 ranks unused"),
    "zero2-round-robin": (_WRONG, "zero2 ranks"),
    "zero3-frozen-group": ("other-group", "zero3"),
    "zero3-gloo-gather": ("working-copy apart", "zero3 ranks"),
    "zero3-inexact-update": ("differs lost", "zero3"),
    "zero3-unused-grads": ("old", "zero3"),
}
_TRANSFORMERS = {
    "accumulation-divided-twice": ("divided-twice", "transformers"),
    "accumulation-undivided": ("undivided", "transformers"),
    "checkpointing-frozen-input": ("no-gradient", "checkpointing"),
    "custom-loss-not-divided": ("undivided", "transformers own-loss"),
    "deepspeed-loss-scale": ("divided-twice miscounted", "transformers deepspeed"),
    "double-shift": ("shifted-twice", ""),
    "first-label-counted": ("miscounted", "transformers"),
    "mean-of-means": ("mean-of-means", "transformers"),
    "rank-token-mean": ("rank-means mean-of-means", "transformers ranks"),
    "seq2seq-count-shifted": ("miscounted", "transformers"),
    "smoothing-unshifted": ("unshifted", "transformers"),
    "step-without-sync": ("unreduced apart", "transformers"),
}
_LIGHTNING = {
    "static-graph-manual": ("unreduced apart", "ddp"),
    "wrapped-sampler-epoch": ("same-order", "ranks"),
}
CURES = {
    **{f"deepspeed-{bug}": row for bug, row in _DEEPSPEED.items()},
    **{f"transformers-{bug}": row for bug, row in _TRANSFORMERS.items()},
    **{f"lightning-{bug}": row for bug, row in _LIGHTNING.items()},
    **{f"pytorch-lightning-{bug}": row for bug, row in _LIGHTNING.items()},
    "accelerate-no-sync-loss-scale": ("engine-weight undivided", "zero0|zero1 accumulation"),
    "accelerate-sampler-epoch": ("same-order", "accelerate|transformers ranks"),
    "torch-autocast-no-grad": ("no-gradient", "mixed-precision"),
    "torch-dcp-hidden-step": ("hidden-step", ""),
    "torch-fsdp2-rank-unused": (_WRONG, "fsdp2 unused"),
    "trl-loss-not-divided": ("undivided", "transformers"),
}


def cures(kind: str, setup: AbstractSet[str], unapplied: Iterable[str]) -> list[str]:
    """The closest fit comes first."""
    rows = {one: CURES[one] for one in unapplied if one in CURES}
    fitting = [
        one
        for one, (kinds, needs) in rows.items()
        if kind in kinds.split() and all(setup & set(need.split("|")) for need in needs.split())
    ]
    return sorted(fitting, key=lambda one: (len(rows[one][0].split()), -len(rows[one][1].split())))
