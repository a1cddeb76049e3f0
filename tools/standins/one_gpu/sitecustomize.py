"""Stand in for one GPU under BytePS: a tensor moved there stays on the CPU."""

import wrapt


@wrapt.when_imported("torch")
def _install(torch):
    torch.cuda.is_available = lambda: True
    torch.Tensor.cuda = lambda tensor, *args, **kwargs: tensor
