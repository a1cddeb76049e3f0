"""Stand in for the streams and events that FSDP2 wants of a device, which older CPUs' lack.

All work is synchronous, so a race between streams cannot show.
"""

import contextlib

import wrapt


class AlreadyDone:
    """A stream or an event."""

    def __init__(self, *args, **kwargs):
        pass

    def record_event(self):
        return self

    def record(self, *others):
        pass

    synchronize = wait = wait_event = wait_stream = record


@wrapt.when_imported("torch")
def _install(torch):
    _give_streams(torch.cpu)
    _average_with_gloo(torch.distributed)
    # Before 2.6 FSDP2 asks CUDA whatever its device. The compiler, which it imports, must not.
    fsdp2 = "torch.distributed._composable.fsdp"
    wrapt.register_post_import_hook(lambda _: _give_streams(torch.cuda), fsdp2)


def _give_streams(device):
    device.Stream = device.Event = AlreadyDone
    device.current_stream = lambda *index: AlreadyDone()
    device.stream = lambda stream: contextlib.nullcontext()


def _average_with_gloo(dist):
    """NCCL can average as it reduces, and gloo can only sum."""
    scatter = dist.reduce_scatter_tensor

    def reduce_scatter_tensor(output, input, op=dist.ReduceOp.SUM, group=None):
        scatter(output, input, group=group)
        if op == dist.ReduceOp.AVG:
            output /= dist.get_world_size(group)

    dist.reduce_scatter_tensor = reduce_scatter_tensor
