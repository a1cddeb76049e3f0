from __future__ import annotations

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Imported, Table
from trainfix.patches._changes.row import resolve

SOURCE = "torchmetrics.utilities.imports"

patch = Table(
    "pytorch-lightning-import-new-torchmetrics",
    summary="`import pytorch_lightning` fails beside torchmetrics 1",
    cause="1.7 imports `_compare_version`, which torchmetrics 1.0 dropped, and sets no ceiling.",
    fix="Lends it the function that torchmetrics now takes from lightning-utilities.",
    affects=releases("pytorch_lightning", since="1.7", fixed="1.8")
    & releases("torchmetrics", since="1.0"),
    meets=common("any import of pytorch_lightning"),
    default_since="0.7.0",
    fingerprint=Fingerprint(
        "pytorch_lightning.callbacks.progress.rich_progress", digests=["fc4b56cae218"]
    ),
    errors=[f"cannot import name '_compare_version' from '{SOURCE}'"],
    rows=[
        Imported(
            f"{SOURCE}:_compare_version",
            by="pytorch_lightning.callbacks.progress.rich_progress",
            make=lambda: resolve("lightning_utilities.core.imports:compare_version"),
            advice="Install torchmetrics 0.11.4, or Lightning 1.8.",
        ),
    ],
)
