from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Imported, Table

SPLIT = "split_torch_state_dict_into_shards"
ADVICE = "Upgrade huggingface_hub, or install accelerate==0.31.0."


def unavailable(*args: Any, **kwargs: Any) -> None:
    raise ImportError(
        f"Accelerator.save_model needs {SPLIT} from huggingface_hub 0.21 or later. {ADVICE}"
    )


patch = Table(
    "accelerate-import-old-hub",
    summary="`import accelerate` fails beside the huggingface_hub that tokenizers 0.14 holds back",
    cause="accelerate imports a function of huggingface_hub 0.21 as it loads. The 0.32 releases "
    "do not require that one, so pip picks them for exactly the images that have an older one.",
    fix="Lets the import pass. Only `Accelerator.save_model` calls the function, and Trainer "
    "does not call that.",
    affects=releases("accelerate", since="0.32", fixed="1.13")
    & releases("huggingface_hub", fixed="0.21"),
    meets=common("any import of accelerate"),
    default_since="0.1.0",
    errors=[f"cannot import name '{SPLIT}' from 'huggingface_hub'"],
    limits="`Accelerator.save_model` raises an error that says to install accelerate 0.31.",
    fingerprint=Fingerprint(
        "accelerate.accelerator:Accelerator.save_model",
        digests=["b5602b7fc2ce", "7604b240907d", "f8d593afbd3a"],
    ),
    rows=[
        Imported(
            f"huggingface_hub:{SPLIT}",
            by="accelerate.accelerator",
            make=lambda: unavailable,
            advice=ADVICE,
        )
    ],
)
