"""DeepSpeed compiles helpers of Muon, gates and MiCS, which takes a minute and a compiler."""

import torch


def never_compile() -> None:
    """For the rest of this process."""
    dynamo = getattr(torch, "_dynamo", None)
    if dynamo is not None:
        dynamo.config.disable = True
