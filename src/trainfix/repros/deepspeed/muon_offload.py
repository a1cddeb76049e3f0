"""Muon with the optimizer on the host. It is right to refuse."""

from trainfix.repros.deepspeed import _muon_refusal

repro = _muon_refusal.reproducer("deepspeed-muon-offload", stage=2, offload=True)
