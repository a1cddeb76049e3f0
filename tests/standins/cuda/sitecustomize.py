"""Stand in for CUDA hardware in every process that has this folder on PYTHONPATH."""

import wrapt


@wrapt.when_imported("torch")
def _install(torch):
    import cuda_standin

    cuda_standin.install(torch)
