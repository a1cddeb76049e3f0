"""Make a torch 1.x with no GPU look as if it had four, all of them the CPU.

Only torch's device layer is replaced, and the class through which DeepSpeed reaches it.
All work is synchronous, so a race between streams cannot show.
"""

import contextlib
import types

GPUS = 4


def install(torch):
    _devices(torch)
    _streams(torch.cuda)
    _memory(torch.cuda)
    _collectives(torch)
    _flatten_op(torch)


class _CpuName(str):
    def __format__(self, spec):
        return "cuda"  # as in torch.cuda.HalfTensor


def name_the_cpu(accelerator):
    """From 0.8 DeepSpeed asks this class for the device's name, and passes that text to torch."""
    import torch

    accelerator.device_name = accelerator.current_device_name = lambda self, *index: _CpuName("cpu")
    accelerator.on_accelerator = accelerator.is_pinned = lambda self, tensor: True
    for kind in ("BFloat16", "Byte", "Double", "Float", "Half", "Int", "Long"):
        setattr(accelerator, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))


def _nothing(*args, **kwargs):
    return None


def _devices(torch):
    real_device, real_type = torch.device, torch.Tensor.type

    class AnyDevice(type):
        def __instancecheck__(cls, candidate):
            return isinstance(candidate, real_device)

        def __call__(cls, kind, *index):
            return real_device("cpu") if str(kind).startswith("cuda") else real_device(kind, *index)

    def type_name(tensor, *args, **kwargs):
        # ZeRO sorts gradients by this name, and silently drops those that are not torch.cuda's.
        found = real_type(tensor, *args, **kwargs)
        return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found

    torch.device = AnyDevice("device", (), {})
    torch.Tensor.type = type_name
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *args, **kwargs: tensor
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: GPUS
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.set_device = _nothing
    torch.cuda.get_device_capability = lambda *device: (7, 0)
    torch.cuda.get_rng_state = lambda *device: torch.get_rng_state()
    torch.cuda.is_bf16_supported = lambda: True
    torch.cuda.FloatTensor, torch.cuda.ByteTensor = torch.FloatTensor, torch.ByteTensor
    torch.Tensor.record_stream = _nothing


class _AlreadyDone:
    """A stream or an event."""

    __init__ = record = synchronize = wait = wait_event = wait_stream = _nothing

    def query(self):
        return True


def _streams(cuda):
    cuda.Stream = cuda.Event = cuda.current_stream = cuda.default_stream = _AlreadyDone
    cuda.stream = lambda stream: contextlib.nullcontext()
    cuda.synchronize = cuda.nvtx.range_push = cuda.nvtx.range_pop = _nothing


def _memory(cuda):
    for kind in ("allocated", "cached", "reserved"):
        setattr(cuda, f"memory_{kind}", lambda *device: 0)
        setattr(cuda, f"max_memory_{kind}", lambda *device: 0)
        setattr(cuda, f"reset_max_memory_{kind}", _nothing)
    cuda.empty_cache = cuda.reset_peak_memory_stats = _nothing
    cuda.memory_stats = lambda *device: {"num_alloc_retries": 0}


def _collectives(torch):
    """Gloo plays NCCL, with the collectives that it lacks built from those that it has."""
    dist = torch.distributed
    real_init = dist.init_process_group

    def finished(work, async_op):
        work.wait()
        return work if async_op else None

    def all_gather_base(output_tensor, input_tensor, group=None, async_op=False):
        shares = list(output_tensor.data.view(-1).chunk(dist.get_world_size(group)))
        own = input_tensor.data.view(-1).clone()
        return finished(dist.all_gather(shares, own, group=group, async_op=True), async_op)

    def reduce_scatter(output, inputs, op=dist.ReduceOp.SUM, group=None, async_op=False):
        total = inputs.clone() if torch.is_tensor(inputs) else torch.cat(inputs)
        work = finished(dist.all_reduce(total, op=op, group=group, async_op=True), async_op)
        output.copy_(total.chunk(dist.get_world_size(group))[dist.get_rank(group)])
        return work

    def for_any_tensor(collective):
        """Gloo refuses the type, and dies on no elements. So a float32 stands in for either."""

        def call(*args, **kwargs):
            copies = []

            def widened(given):
                if isinstance(given, list):
                    return [widened(each) for each in given]
                if torch.is_tensor(given) and not given.numel():
                    return torch.zeros(1)
                if not torch.is_tensor(given) or given.dtype != torch.bfloat16:
                    return given
                copies.append((given, given.detach().float()))
                return copies[-1][1]

            work = collective(*map(widened, args), **{k: widened(v) for k, v in kwargs.items()})
            if copies and work is not None:
                work.wait()
            for narrow, wide in reversed(copies):  # an output last: it may overlap the input
                narrow.data.copy_(wide)
            return work

        return call

    for name in ("all_gather", "all_reduce", "broadcast", "reduce"):
        setattr(dist, name, for_any_tensor(getattr(dist, name)))
    for namespace in (dist, dist.distributed_c10d):
        namespace.init_process_group = lambda backend, **options: real_init("gloo", **options)
        namespace._all_gather_base = all_gather_base
        namespace._reduce_scatter_base = namespace.reduce_scatter = reduce_scatter


def _flatten_op(torch):
    """DeepSpeed compiles a C++ binding of two torch functions. Calling them saves the compile."""
    from torch.utils import cpp_extension

    def load(name, **options):
        assert name == "utils", f"no stand-in for the CUDA extension {name}"
        return types.SimpleNamespace(
            flatten=torch._utils._flatten_dense_tensors,
            unflatten=torch._utils._unflatten_dense_tensors,
        )

    cpp_extension.load = load
