"""What torch.cuda says of the devices."""

import atexit
import sys
import time
import types

import torch

from fake_cuda.backend import do_nothing, index_of, native, replace
from fake_cuda.memory import CAPACITY

PROPERTIES = types.SimpleNamespace(
    name="simulated",
    major=8,
    minor=0,
    total_memory=CAPACITY,
    multi_processor_count=1,
    memory_clock_rate=1,
    memory_bus_width=1,
    clock_rate=1,
)


def is_available():
    """But for DeepSpeed's survey of its kernels, which would then ask for nvcc."""
    survey = getattr(sys.modules.get("deepspeed.git_version_info"), "__spec__", None)
    return native.device_count() > 0 and not getattr(survey, "_initializing", False)


def exchange_device(index):
    if index < 0:
        return -1
    if index >= native.device_count():
        raise RuntimeError("CUDA error: invalid device ordinal")
    before = native.current_device()
    native.set_device(index)
    return before


def set_device(device):
    exchange_device(index_of(device))


def install():
    replace(
        is_available=is_available,
        device_count=lambda: native.device_count(),
        current_device=lambda: native.current_device(),
        set_device=set_device,
        _exchange_device=exchange_device,
        _maybe_exchange_device=lambda index: exchange_device(index),  # dynamo wants no alias
        is_bf16_supported=lambda including_emulation=True: True,
        get_device_properties=lambda device=None: PROPERTIES,
    )
    torch.cuda._initialized = True
    torch.cuda.nvtx.range_push = torch.cuda.nvtx.range_pop = do_nothing
    # Backward returns before its device's thread has dropped the graph. That takes the GIL, and a
    # thread that asks for it once Python is shutting down aborts the process.
    atexit.register(time.sleep, 0.1)
