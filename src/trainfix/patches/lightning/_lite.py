"""`LightningLite`, which became Fabric. Loaded only for a program that imports it."""

from __future__ import annotations

from typing import Any

from lightning_fabric import Fabric


class LightningLite(Fabric):  # type: ignore[misc]
    """By default it ran on the CPU, with one device."""

    def __init__(
        self,
        accelerator: Any = None,
        strategy: Any = None,
        devices: Any = None,
        num_nodes: int = 1,
        precision: Any = 32,
        plugins: Any = None,
        gpus: Any = None,
    ) -> None:
        has_gpus = gpus not in (None, 0, "0", [])
        super().__init__(
            accelerator=accelerator or ("cuda" if has_gpus else "cpu"),
            strategy=strategy or "auto",
            devices=gpus if has_gpus else devices or "auto",
            num_nodes=num_nodes,
            precision=None if precision == 32 and plugins else precision,
            plugins=plugins,
        )
