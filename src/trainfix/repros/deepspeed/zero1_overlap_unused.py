"""Overlapped ZeRO-1, and layers that a step's last micro-batch skips on every rank."""

from trainfix.repros.deepspeed._engine import reproducer
from trainfix.repros.deepspeed._setup import Setup

repro = reproducer(
    Setup(stage=1, overlap=True, accumulation=5, weights="conditional"),
    healthy=Setup(stage=1, overlap=True, accumulation=2),
)
