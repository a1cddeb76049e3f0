"""The compiled library, which tools/stacks builds and puts on the path, and its count of syncs."""

import collections
import contextlib
import ctypes
import importlib.util
import sys

import torch

native = ctypes.CDLL(importlib.util.find_spec("_fake_cuda").origin)
native.allocated_bytes.restype = native.peak_bytes.restype = ctypes.c_int64
native.start()
operators = torch.ops.fake_cuda
_counters = []


def index_of(device=None):
    """The number of a device, however torch.cuda's functions let it be spelled."""
    if isinstance(device, (str, torch.device)):
        device = torch.device(device).index
    return native.current_device() if device is None else getattr(device, "idx", device)


def do_nothing(*args, **kwargs):
    return None


def replace(**functions):
    """In torch.cuda, and in each of its submodules that holds the same."""
    modules = [module for name, module in sys.modules.items() if name.startswith("torch.cuda")]
    for name, function in functions.items():
        usual = getattr(torch.cuda, name)
        for module in modules:
            if vars(module).get(name) is usual:
                setattr(module, name, function)


@contextlib.contextmanager
def syncs():
    """Counts the host's waits for a device, by (module:line outside torch, cause)."""
    _counters.append(collections.Counter())
    native.hear_syncs(_listener)
    try:
        yield _counters[-1]
    finally:
        _counters.pop()
        native.hear_syncs(_listener if _counters else None)


def note_sync(cause=b"synchronize"):
    frame = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("torch", "fake_cuda"):
        frame = frame.f_back
    place = f"{frame.f_globals.get('__name__')}:{frame.f_lineno}" if frame else "autograd"
    for counter in _counters:
        counter[place, cause.decode()] += 1


_listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(note_sync)
