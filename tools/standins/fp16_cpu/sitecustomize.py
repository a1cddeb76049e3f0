"""Stands in for a CPU with fp16 instructions. torch computes the same results without them."""

import wrapt


@wrapt.when_imported("deepspeed.accelerator.cpu_accelerator")
def claim_support(module):
    import torch

    module.CPU_Accelerator.is_fp16_supported = lambda self: True
    module.CPU_Accelerator.supported_dtypes = lambda self: [torch.float, torch.bfloat16, torch.half]
