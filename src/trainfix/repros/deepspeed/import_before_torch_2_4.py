"""Import DeepSpeed beside a torch that has no `torch.amp.custom_fwd`."""

from trainfix.repros.deepspeed import _import

repro = _import.reproducer()
