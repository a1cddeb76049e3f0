"""Import DeepSpeed beside a torch whose custom operators take no `list[int]`."""

from trainfix.repros.deepspeed import _import

repro = _import.reproducer()
