from __future__ import annotations

from typing import Any, Callable

from trainfix.core.bug import rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

SINK = "torch.nn.parallel.distributed:_DDPSink"

patch = Patch(
    "torch-ddp-static-no-sync",
    summary="DDP with `static_graph=True` fails when the first backward is under `no_sync`",
    symptoms=[CRASH],
    cause="A static graph is learnt by reducing at the end of the first backward. Under `no_sync` "
    "the reducer was never prepared for that.",
    fix="Prepares it, and then gives each rank its own gradients back, as `no_sync` promises.",
    affects=releases("torch", since="2.1", open_through=NEWEST, untested_since="1.9"),
    meets=rare("static_graph DDP with no_sync"),
    default_since="0.4.0",
    errors=["expect_autograd_hooks_ INTERNAL ASSERT FAILED"],
    limits="That one backward holds a copy of the gradients, and calls a communication hook.",
    fingerprint=Fingerprint(SINK, digests=["a81c4aceae86", "c29b13bf1eb4"]),
)


# Not `forward` too: the compiler would trace a wrapper there, and garble its weak reference.
@patch.wrap(f"{SINK}.backward", optional=True)
def learn_the_graph(original: Original, ctx: Any, *grad_outputs: Any) -> Any:
    restore = _prepare_if_due(ctx)
    result = original(ctx, *grad_outputs)
    if restore is not None:
        _at_the_end(restore)
    return result


def _prepare_if_due(ctx: Any) -> Callable[[], None] | None:
    """Return what undoes the reduction."""
    ddp = ctx.ddp_weakref()
    if ddp is None or not ddp.static_graph or ddp._static_graph_delay_allreduce_enqueued:
        return None
    if ddp.require_forward_param_sync or _was_prepared(ddp):  # by the last forward, or an earlier
        return None
    patch.trigger()
    ddp.reducer.prepare_for_forward()
    ddp.reducer.prepare_for_backward([])
    if not _was_prepared(ddp):  # this build does not tell, so the reduction may have been wanted
        return None
    own: list[tuple[Any, Any]] = []

    def save() -> None:
        for weight in ddp.module.parameters():
            own.append((weight, None if weight.grad is None else weight.grad.clone()))

    def restore() -> None:
        while own:
            weight, grad = own.pop()
            if grad is None or grad.is_sparse or weight.grad is None:
                weight.grad = grad
            else:
                weight.grad.detach().copy_(grad.detach())  # it may be a view of a bucket

    _at_the_end(save)
    return restore


def _was_prepared(ddp: Any) -> bool:
    """Only its statistics show how often a reducer was prepared."""
    ddp.logger.set_runtime_stats_and_log()
    return bool(ddp._get_ddp_logging_data().get("iteration"))


def _at_the_end(callback: Callable[[], None]) -> None:
    """Callbacks run in order when the backward ends. torch's reduction is one of them."""
    import torch

    torch.autograd.Variable._execution_engine.queue_callback(callback)
