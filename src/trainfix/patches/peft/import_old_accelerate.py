from __future__ import annotations

from typing import Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.peft._library import NEWEST

LOFTQ = "peft.utils.loftq_utils"

patch = Patch(
    "peft-import-old-accelerate",
    summary="`import peft` fails beside accelerate before 0.32",
    symptoms=[CRASH],
    cause="PEFT imports `clear_device_cache`, yet allows an accelerate that lacks it.",
    fix="Gives PEFT the older function that does the same.",
    affects=releases("peft", since="0.15", open_through=NEWEST)
    & releases("accelerate", fixed="0.32"),
    meets=common("any import of peft"),
    default_since="0.4.0",
    errors=["cannot import name 'clear_device_cache' from 'accelerate.utils.memory'"],
    fingerprint=Fingerprint(f"{LOFTQ}:loftq_init", digests=["d211b444e81b", "e89e08252718"]),
)


@patch.around_import(LOFTQ)
def supply_the_function() -> Iterator[None]:
    from accelerate.utils import memory

    def clear_device_cache(garbage_collection: bool = False) -> None:
        memory.release_memory()

    patch.trigger()
    with override_name(vars(memory), "clear_device_cache", clear_device_cache):
        yield
