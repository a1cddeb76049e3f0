"""Muon in fp16 with a loss scale. It is right to refuse."""

from trainfix.repros.deepspeed import _muon_refusal

repro = _muon_refusal.reproducer("deepspeed-muon-loss-scale", stage=2, precision="fp16")
