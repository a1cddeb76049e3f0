from __future__ import annotations

import importlib
from typing import Any, Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

SPLIT = "split_torch_state_dict_into_shards"

patch = Patch(
    "accelerate-import-old-hub",
    summary="`import accelerate` fails beside the huggingface_hub that tokenizers 0.14 holds back",
    symptoms=[CRASH],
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
        "accelerate.accelerator:Accelerator.save_model", digests=["b5602b7fc2ce", "7604b240907d"]
    ),
)


def unavailable(*args: Any, **kwargs: Any) -> None:
    raise ImportError(
        f"Accelerator.save_model needs {SPLIT} from huggingface_hub 0.21 or later. "
        "Upgrade huggingface_hub, or install accelerate==0.31.0."
    )


@patch.around_import("accelerate.accelerator")
def supply_the_name() -> Iterator[None]:
    hub = importlib.import_module("huggingface_hub")
    if hasattr(hub, SPLIT):
        yield
    else:
        patch.trigger()
        with override_name(vars(hub), SPLIT, unavailable):
            yield
