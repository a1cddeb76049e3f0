"""Import DeepSpeed beside NumPy 2."""

from trainfix.repros.deepspeed import _import

repro = _import.reproducer()
