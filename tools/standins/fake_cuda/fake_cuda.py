"""Strict CUDA devices on a machine that has none.

FAKE_CUDA_DEVICES sets their number (4), of which CUDA_VISIBLE_DEVICES may hide the last ones.
 The first import compiles backend.cpp, with g++.
Tensors are plain `torch.Tensor`s on `cuda:N`; mixing devices raises; backward runs on torch's own
device threads; CUDA's autocast and a generator for each device are used; `syncs()` counts waits.
Not modelled: streams (work is done at once), CUDA's kernels and their rounding, memory limits.
"""

import collections
import contextlib
import ctypes
import hashlib
import os
import subprocess
import sys
import types
from pathlib import Path

import torch

NAME = "simulated"
COUNT = int(os.environ.get("FAKE_CUDA_DEVICES", 4))


def _built():
    source, home = Path(__file__).with_name("backend.cpp"), Path(torch.__file__).parent
    digest = hashlib.sha1(source.read_bytes() + str(home).encode()).hexdigest()[:12]
    target = Path(sys.prefix, f"fake_cuda-{torch.__version__}-{digest}.so")
    if not target.exists():
        part = f"{target}.{os.getpid()}"
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}"
        flags = [
            "-std=c++20",
            "-O0",
            "-w",
            "-shared",
            "-fPIC",
            abi,
            f"-I{home}/include",
            f"-I{sys.prefix}/include",
        ]
        libraries = [f"-L{home}/lib", f"-L{sys.prefix}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run(["g++", *flags, str(source), "-o", part, *libraries], check=True)
        os.replace(part, target)
    return str(target)


_lib = ctypes.CDLL(_built())
_lib.start_devices(COUNT)
_ops = torch.ops.fake_cuda
_Listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_listeners = []


@contextlib.contextmanager
def syncs():
    """Counts each wait for a device, by the file and line outside torch that caused it."""
    seen = collections.Counter()

    @_Listener
    def note(what):
        frame = sys._getframe().f_back
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (
            "torch",
            __name__,
        ):
            frame = frame.f_back
        place = f"{frame.f_globals.get('__name__')}:{frame.f_lineno}" if frame else "autograd"
        seen[place, what.decode()] += 1

    _lib.hear_syncs(note)
    _listeners.append(note)
    try:
        yield seen
    finally:
        _listeners.pop()
        _lib.hear_syncs(None)


def _index(device=None):
    if isinstance(device, (str, torch.device)):
        device = torch.device(device).index
    return _lib.get_device() if device is None else getattr(device, "idx", device)


def _exchange(index):
    before = _lib.get_device()
    if index >= 0:
        _lib.set_device(index)
    return before if index >= 0 else -1


def _synchronize(*_):
    for listener in _listeners:
        listener(b"synchronize")


def _seed(index, seed):
    _lib.seed_device(index, ctypes.c_uint64(int(seed) + 1))


def _nothing(*_, **__):
    return None


def _visible():
    """Read at each call, since a rank is a fork that gets its variables after the import."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return COUNT if listed is None else min(COUNT, len(listed.replace(",", " ").split()))


def _is_available():
    """But for DeepSpeed's survey of its kernels, which would then ask for nvcc."""
    survey = getattr(sys.modules.get("deepspeed.git_version_info"), "__spec__", None)
    return _visible() > 0 and not getattr(survey, "_initializing", False)


class _Generator:
    def __init__(self, index):
        self.get_state = lambda: _ops.rng_state(index)
        self.set_state = lambda state: _ops.set_rng_state(index, state)


class _Event:
    __init__ = record = wait = _nothing
    synchronize = _synchronize

    def query(self):
        return True

    def elapsed_time(self, other):
        return 1.0


class _Stream:
    __init__ = wait_stream = wait_event = _nothing
    synchronize = _synchronize
    query = _Event.query
    device = property(lambda self: torch.device("cuda", _index()))

    def record_event(self, event=None):
        return event or _Event()


_MEMORY = 80 * 2**30
_stream = _Stream()
vars(torch.cuda).update(
    _initialized=True,
    is_available=_is_available,
    device_count=_visible,
    current_device=lambda: _lib.get_device(),
    set_device=lambda device: _exchange(_index(device)) and None,
    _exchange_device=_exchange,
    _maybe_exchange_device=lambda index: _exchange(index),
    default_generators=tuple(map(_Generator, range(COUNT))),
    synchronize=lambda device=None: _synchronize(),
    Stream=_Stream,
    Event=_Event,
    stream=lambda stream: contextlib.nullcontext(),
    current_stream=lambda device=None: _stream,
    default_stream=lambda device=None: _stream,
    is_current_stream_capturing=lambda: False,
    is_bf16_supported=lambda *_, **__: True,
    get_device_name=lambda device=None: NAME,
    get_device_capability=lambda device=None: (8, 0),
    get_device_properties=lambda device=None: types.SimpleNamespace(
        name=NAME,
        major=8,
        minor=0,
        total_memory=_MEMORY,
        multi_processor_count=1,
        memory_clock_rate=1,
        memory_bus_width=1,
        clock_rate=1,
    ),
    mem_get_info=lambda device=None: (_MEMORY, _MEMORY),
    memory_stats=lambda device=None: collections.defaultdict(int),
    manual_seed=lambda seed: _seed(_index(), seed),
    manual_seed_all=lambda seed: [_seed(number, seed) for number in range(COUNT)],
    **dict.fromkeys(
        ("empty_cache", "reset_peak_memory_stats", "reset_max_memory_allocated"), _nothing
    ),
    **dict.fromkeys(
        ("memory_allocated", "memory_reserved", "max_memory_reserved"), lambda device=None: 0
    ),
    max_memory_allocated=lambda device=None: _lib.largest_allocation(_index(device)),
)
for _home in (torch.cuda, torch.cuda.random):
    _home.get_rng_state = lambda device=None: _ops.rng_state(_index(device))
    _home.set_rng_state = lambda state, device=None: _ops.set_rng_state(_index(device), state)
    _home.get_rng_state_all = lambda: [_ops.rng_state(number) for number in range(COUNT)]
    _home.set_rng_state_all = lambda states: [
        _ops.set_rng_state(*state) for state in enumerate(states)
    ]
vars(torch.cuda.nvtx).update(range_push=_nothing, range_pop=_nothing)
torch.Tensor.record_stream = _nothing


# Storages: a CPU build refuses to make or resize one on this device.
def _bytes_of(storage):
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _for_devices(name, own):
    usual = getattr(torch.UntypedStorage, name)
    setattr(
        torch.UntypedStorage,
        name,
        lambda self, *a: (own if self.device.type == "cuda" else usual)(self, *a),
    )


def _restored(storage, location):
    return (
        _bytes_of(storage).to(location).untyped_storage() if location.startswith("cuda") else None
    )


_for_devices("clone", lambda self: _bytes_of(self).clone().untyped_storage())
_for_devices("resize_", lambda self, size: _ops.resize_storage(_bytes_of(self), size) or self)
torch.serialization.register_package(15, _nothing, _restored)


# nn.DataParallel's copies between devices.
def _scatter(tensor, devices, sizes, dim, streams):
    parts = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
    return [part.to(f"cuda:{index}").contiguous() for part, index in zip(parts, devices)]


torch._C._scatter = _scatter
torch._C._gather = lambda tensors, dim, to: torch.cat(
    [tensor.to("cpu" if to == -1 else f"cuda:{to}") for tensor in tensors], dim
)
torch._C._broadcast_coalesced = lambda tensors, devices, size: [
    [tensor.to(f"cuda:{index}") for tensor in tensors] for index in devices
]
torch.cuda.nccl.is_available = lambda tensors: False


# "nccl" is Gloo on the host's views. As NCCL does, it refuses a CPU tensor.
def _play_nccl(dist):
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and torch._C._dispatch_has_kernel_for_dispatch_key(
            name, "CUDA"
        ):
            _lib.route_collectives(ctypes.c_char_p(_kept.setdefault(name, name[6:].encode())))
    init, c10d = dist.init_process_group, dist.distributed_c10d

    def init_process_group(backend=None, *args, **options):
        options.pop("device_id", None)
        _kept["is strict"] = backend == "nccl"
        return init("gloo" if "nccl" in str(backend or "nccl") else backend, *args, **options)

    def refusing(collective):
        def checked(*args, **options):
            given = [value for value in (*args, *options.values()) if torch.is_tensor(value)]
            if _kept.get("is strict") and any(not tensor.is_cuda for tensor in given):
                raise RuntimeError("No backend type associated with device type cpu")
            return collective(*args, **options)

        return checked

    dist.init_process_group = c10d.init_process_group = init_process_group
    dist.is_nccl_available = lambda: True
    dist.get_backend = lambda group=None: (
        "nccl" if _kept.get("is strict") else c10d.get_backend(group)
    )
    for name in (
        "all_reduce",
        "broadcast",
        "reduce",
        "all_gather",
        "all_gather_into_tensor",
        "reduce_scatter_tensor",
        "send",
        "recv",
    ):
        setattr(dist, name, refusing(getattr(dist, name)))


_kept = {}
if torch.distributed.is_available():
    _play_nccl(torch.distributed)
