"""Stands in for NCCL's coalescing of collectives, which Gloo lacks. They are made one by one."""

import contextlib

import wrapt


@wrapt.when_imported("torch.distributed.distributed_c10d")
def one_by_one(c10d):
    @contextlib.contextmanager
    def finish_together(group=None, device=None, async_ops=False):
        yield
        c10d.barrier(group)  # Gloo's waits for all that was begun before it

    c10d._coalescing_manager = finish_together
