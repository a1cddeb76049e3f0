from __future__ import annotations

import math
import sys
from types import ModuleType
from typing import Iterator

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.deepspeed._targets import OPTIMIZER_MOVED

RUNTIME = "deepspeed.runtime"

patch = Patch(
    "deepspeed-import-torch-six",
    summary="`import deepspeed` fails on torch 2",
    symptoms=[CRASH],
    cause="DeepSpeed imports `inf` from `torch._six`, which torch 2.0 removed.",
    fix="Supplies a module with that one name while the DeepSpeed modules that ask for it are "
    "imported, and then takes it back.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.8.2", untested_since="0")
    & releases("torch", since="2.0"),
    meets=common("any import of deepspeed"),
    default_since="0.1.0",
    traceback=Traceback(through="deepspeed/"),
    errors=["No module named 'torch._six'"],
    needs=["deepspeed-import-numpy-bufsize", "deepspeed-import-torch-elastic"],
    limits="trainfix must be on before `import deepspeed`. Releases from 0.7.0 also need "
    "`pydantic<2`, and do not say so.",
    fingerprint=Fingerprint(
        f"{RUNTIME}.utils",
        digests=[
            "9be8c807f206",
            "1c22ba57c35a",
            "5e9af868a281",
            "be8aaadfebbf",
            "22155037abc8",
            "f943d5e70f27",
            "1f543b15992c",
        ],
    ),
)


@patch.around_import(f"{RUNTIME}.utils")
@patch.around_import(
    f"{RUNTIME}.zero.stage2", when=releases("deepspeed", fixed=OPTIMIZER_MOVED), optional=True
)
@patch.around_import(
    f"{RUNTIME}.zero.stage_1_and_2",
    when=releases("deepspeed", since=OPTIMIZER_MOVED),
    optional=True,
)
@patch.around_import(f"{RUNTIME}.zero.stage3", optional=True)
def supply_the_module() -> Iterator[None]:
    six = ModuleType("torch._six")
    vars(six)["inf"] = math.inf
    patch.trigger()
    with override_name(sys.modules, six.__name__, sys.modules.get(six.__name__, six)):
        yield
