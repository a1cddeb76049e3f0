"""Stand in for two GPUs under torch 1.3 to 1.5, for DataParallel and single-process DDP.

Every tensor stays on the CPU but says that it is on cuda:0, and the four copies between
devices are done with clones. Gloo plays NCCL. Nothing in torch.nn is touched.
"""

import contextlib
import types

import wrapt


@wrapt.when_imported("torch")
def _install(torch):
    from torch.cuda import comm

    def broadcast_coalesced(tensors, devices, buffer_size=None):
        # As on GPUs, the first device gets the tensors themselves.
        return [list(tensors)] + [
            [tensor.detach().clone() for tensor in tensors] for _ in devices[1:]
        ]

    comm.broadcast_coalesced = broadcast_coalesced
    comm.reduce_add_coalesced = lambda inputs, *rest: tuple(map(sum, zip(*inputs)))
    comm.scatter = lambda tensor, devices, sizes, dim, streams: tensor.chunk(len(devices), dim)
    comm.gather = lambda tensors, dim, destination: torch.cat(tensors, dim)

    torch.Tensor.is_cuda = True
    torch.Tensor.device = torch.device("cuda:0")
    torch.Tensor.get_device = lambda tensor: 0
    torch.Tensor.cuda = lambda tensor, *args, **kwargs: tensor
    torch.backends.cudnn.enabled = False

    gpu = types.SimpleNamespace(total_memory=1, multi_processor_count=1)
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.set_device = lambda device: None
    torch.cuda.get_device_properties = lambda device: gpu
    torch.cuda.device = lambda device: contextlib.nullcontext()

    init = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend, **options: init("gloo", **options)
