"""Gloo under NCCL's name. torch registers it for CUDA alone, and so refuses it any CPU tensor.

native/collectives.h hands it the tensors, and adds what Gloo lacks.
"""

import functools
import types

import torch
import torch.distributed as dist

from fake_cuda.backend import do_nothing


class ProcessGroupNCCL(dist.ProcessGroupGloo):
    class Options:
        def __init__(self, is_high_priority_stream=False):
            self.config = types.SimpleNamespace()
            self._timeout = dist.default_pg_timeout

    def __init__(self, store, rank, size, options):
        super().__init__(store, rank, size, timeout=options._timeout)


def _end_coalescing(group, device):
    """Each collective was finished as it was made."""
    return types.SimpleNamespace(wait=lambda timeout=None: True, is_completed=lambda: True)


def install():
    c10d, usual_init = dist.distributed_c10d, dist.init_process_group

    @functools.wraps(usual_init)
    def init_process_group(*args, device_id=None, **kwargs):
        """A group that is bound to a device makes others by splitting, which Gloo cannot do."""
        return usual_init(*args, **kwargs)

    c10d._NCCL_AVAILABLE, c10d.default_pg_nccl_timeout = True, dist.default_pg_timeout
    for module in (dist, c10d):
        module.ProcessGroupNCCL, module.init_process_group = ProcessGroupNCCL, init_process_group
    dist.ProcessGroup._start_coalescing = do_nothing
    dist.ProcessGroup._end_coalescing = _end_coalescing
    torch.cuda.nccl.version = lambda: (2, 21, 5)
