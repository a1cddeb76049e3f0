"""Muon under `BF16_Optimizer`. It is right to refuse."""

from trainfix.repros.deepspeed import _muon_refusal

repro = _muon_refusal.reproducer(
    "deepspeed-muon-bf16-optimizer", stage=1, precision="bf16-fp32-sum"
)
