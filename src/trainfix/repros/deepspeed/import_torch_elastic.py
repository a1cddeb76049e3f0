"""Import DeepSpeed beside a torch whose elastic agent has changed."""

from trainfix.repros.deepspeed import _import

repro = _import.reproducer()
