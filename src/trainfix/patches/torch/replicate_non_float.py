from __future__ import annotations

from typing import Any, Iterator, Sequence

from trainfix.core.bug import Traceback, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases

MODULE = "torch.nn.parallel.replicate"

patch = Patch(
    "torch-replicate-non-float",
    summary="DataParallel and multi-GPU DDP crash on integer parameters, and do not train RNNs",
    symptoms=[SILENT, CRASH],
    cause="`replicate` first assigns each copy as a new `Parameter`, which an integer or bool "
    "tensor cannot be. An RNN keeps that stray `Parameter` in its list of weights, so its "
    "gradients never reach the model.",
    fix="Copies non-float parameters outside autograd, keeping their values, types, ties and "
    "order, and points each replicated RNN at its real weights.",
    affects=releases("torch", since="1.4.0", fixed="1.5.0"),
    meets=rare("DataParallel, integer parameters or RNNs"),
    traceback=Traceback(through="replicate"),
    default_since="0.1.0",
    errors=["Only Tensors of floating point dtype can require gradients"],
    links=["https://github.com/pytorch/pytorch/issues/32018"],
    unpatched="an RNN, LSTM or GRU got no gradient from the replicas on other devices, and under "
    "DataParallel none at all.",
    limits="The process groups of torch 1.4 cannot send bool tensors, so under DDP store a mask "
    "as uint8.",
    fingerprint=Fingerprint(f"{MODULE}:replicate", digests=["dbc6945d17a3"]),
)


@patch.setup(MODULE)
def allow_non_float_copies(module: Any) -> Iterator[None]:
    """Only this module's name for Parameter changes: the class itself is used everywhere."""
    from torch.nn import Parameter

    module.Parameter = lambda copy: Parameter(copy, requires_grad=copy.is_floating_point())
    yield
    module.Parameter = Parameter


@patch.wrap(f"{MODULE}:_broadcast_coalesced_reshape")
def copy_non_float_detached(
    original: Original, tensors: Sequence[Any], devices: Sequence[int], detach: bool = False
) -> Any:
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    others = [tensor for tensor in tensors if not tensor.is_floating_point()]
    if detach or not others:
        return original(tensors, devices, detach)
    float_copies = original(floats, devices, False) or [() for _ in devices]
    merged = []
    for pair in zip(original(others, devices, True), float_copies):
        next_other, next_float = map(iter, pair)
        merged.append([next(next_float if t.is_floating_point() else next_other) for t in tensors])
    return merged


@patch.wrap(f"{MODULE}:replicate")
def repoint_rnn_weights(
    original: Original, network: Any, devices: Sequence[Any], detach: bool = False
) -> Any:
    from torch import is_grad_enabled
    from torch.nn import RNNBase

    replicas = original(network, devices, detach)
    if not all(parameter.is_floating_point() for parameter in network.parameters()):
        patch.trigger(changed_result=False)
    for rnn in (module for replica in replicas for module in replica.modules()):
        if isinstance(rnn, RNNBase):
            for position, name in enumerate(rnn._flat_weights_names):
                weight = rnn._parameters.get(name)
                if weight is not None:
                    rnn._flat_weights[position] = weight
                    if is_grad_enabled() and (weight.requires_grad or detach):
                        patch.trigger()
    return replicas
