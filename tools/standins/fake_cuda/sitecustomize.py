"""Give a CPU-only torch strict CUDA devices, in every process that has this folder on its path."""

import wrapt


@wrapt.when_imported("torch")
def _install(torch):
    import fake_cuda  # noqa: F401
