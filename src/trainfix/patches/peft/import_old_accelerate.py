from __future__ import annotations

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Imported, Table
from trainfix.patches.peft._library import NEWEST

LOFTQ = "peft.utils.loftq_utils"


def clear_device_cache(garbage_collection: bool = False) -> None:
    from accelerate.utils import memory

    memory.release_memory()


patch = Table(
    "peft-import-old-accelerate",
    summary="`import peft` fails beside accelerate before 0.32",
    cause="PEFT imports `clear_device_cache`, yet allows an accelerate that lacks it.",
    fix="Gives PEFT the older function that does the same.",
    affects=releases("peft", since="0.15", open_through=NEWEST)
    & releases("accelerate", fixed="0.32"),
    meets=common("any import of peft"),
    default_since="0.4.0",
    errors=["cannot import name 'clear_device_cache' from 'accelerate.utils.memory'"],
    fingerprint=Fingerprint(f"{LOFTQ}:loftq_init", digests=["d211b444e81b", "e89e08252718"]),
    rows=[
        Imported(
            "accelerate.utils.memory:clear_device_cache",
            by=LOFTQ,
            make=lambda: clear_device_cache,
            advice="Install accelerate 0.32 or later.",
        )
    ],
)
