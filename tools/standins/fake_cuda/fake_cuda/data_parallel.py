"""nn.DataParallel's copies between devices, which only a CUDA build has."""

import torch


def scatter(tensor, devices, sizes, dim, streams):
    parts = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    return [
        part.to(f"cuda:{index}", non_blocking=True).contiguous()
        for part, index in zip(parts, devices)
    ]


def gather(tensors, dim, destination):
    device = "cpu" if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def broadcast_coalesced(tensors, devices, buffer_size):
    return [[tensor.to(f"cuda:{index}") for tensor in tensors] for index in devices]


def install():
    torch._C._scatter, torch._C._gather = scatter, gather
    torch._C._broadcast_coalesced = broadcast_coalesced
    torch.cuda.nccl.is_available = lambda tensors: False
