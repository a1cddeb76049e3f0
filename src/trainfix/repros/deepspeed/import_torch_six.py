"""Import DeepSpeed beside torch 2."""

from trainfix.repros.deepspeed import _import

repro = _import.reproducer()
