"""What stands for the names that a release of accelerate lacks."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass
class ProjectConfiguration:
    project_dir: str | None = None
    logging_dir: str | None = None
    automatic_checkpoint_naming: bool = False
    total_limit: int | None = None  # it counts only the checkpoints that accelerate names
    iteration: int = 0
    save_on_each_node: bool = False

    def __post_init__(self) -> None:
        self.logging_dir = self.logging_dir or self.project_dir


@dataclasses.dataclass
class DataLoaderConfiguration:
    split_batches: bool = False
    dispatch_batches: bool | None = None
    even_batches: bool = True
    use_seedable_sampler: bool = False
    data_seed: int | None = None
    non_blocking: bool = False  # it changes only when a batch arrives on the device
    use_stateful_dataloader: bool = False


def is_tpu_available(check_device: bool = True) -> bool:
    from accelerate.utils import is_torch_xla_available

    return bool(is_torch_xla_available(check_is_tpu=check_device))


def is_unknown_device_available(check_device: bool = False) -> bool:
    return False
