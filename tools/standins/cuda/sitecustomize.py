"""Stand in for CUDA hardware in every process that has this folder on PYTHONPATH."""

import wrapt


@wrapt.when_imported("torch")
def _install(torch):
    import cuda_standin

    cuda_standin.install(torch)


@wrapt.when_imported("deepspeed.accelerator.cuda_accelerator")
def _name_the_cpu(module):
    import cuda_standin

    cuda_standin.name_the_cpu(module.CUDA_Accelerator)
