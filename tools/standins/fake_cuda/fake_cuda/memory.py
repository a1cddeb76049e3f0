"""Statistics of memory, and storages, which a CPU build refuses to make or resize on a device."""

import collections

import torch

from fake_cuda.backend import do_nothing, index_of, native, operators, replace

CAPACITY = 80 * 2**30  # what a device says that it has; nothing holds it to that


def memory_stats(device=None):
    """torch reads `memory_allocated` and its kin from this. Nothing is cached or rounded up."""
    index, stats = index_of(device), collections.defaultdict(int)
    for kind in ("allocated", "reserved", "active", "requested"):
        stats[f"{kind}_bytes.all.current"] = native.allocated_bytes(index)
        stats[f"{kind}_bytes.all.peak"] = native.peak_bytes(index)
    return stats


def reset_peak_memory_stats(device=None):
    native.reset_peak(index_of(device))


def _bytes_of(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _resize(storage, size):
    operators.resize_storage(_bytes_of(storage), size)
    return storage


def _restore(storage, location):
    if location.startswith("cuda"):
        return _bytes_of(storage).to(location).untyped_storage()
    return None


def _override_on_devices(name, override):
    usual = getattr(torch.UntypedStorage, name)

    def method(storage, *args):
        return (override if storage.device.type == "cuda" else usual)(storage, *args)

    setattr(torch.UntypedStorage, name, method)


def install():
    replace(
        memory_stats=memory_stats,
        reset_peak_memory_stats=reset_peak_memory_stats,
        mem_get_info=lambda device=None: (CAPACITY - torch.cuda.memory_allocated(device), CAPACITY),
    )
    for name in ("emptyCache", "resetAccumulatedMemoryStats", "clearCublasWorkspaces"):
        setattr(torch._C, f"_cuda_{name}", do_nothing)
    _override_on_devices("clone", lambda storage: _bytes_of(storage).clone().untyped_storage())
    _override_on_devices("resize_", _resize)
    torch.serialization.register_package(15, do_nothing, _restore)  # torch's own for CUDA is 20
