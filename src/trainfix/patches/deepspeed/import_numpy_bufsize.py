from __future__ import annotations

from typing import Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

SCHEDULER = "deepspeed.autotuning.scheduler"
NUMPY_1_BUFSIZE = 8192

patch = Patch(
    "deepspeed-import-numpy-bufsize",
    summary="`import deepspeed` fails on NumPy 2",
    symptoms=[CRASH],
    cause="The autotuner imports `BUFSIZE`, which NumPy 2 removed, as a buffer size for files.",
    fix="Gives NumPy the constant while that one DeepSpeed module is imported, and then takes it "
    "back.",
    affects=releases("deepspeed", since="0.5.7", fixed="0.14.4") & releases("numpy", since="2"),
    meets=common("any import of deepspeed"),
    default_since="0.1.0",
    errors=["cannot import name 'BUFSIZE' from 'numpy'"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/5671"],
    needs=["deepspeed-import-torch-elastic", "deepspeed-import-torch-six"],
    limits="trainfix must be on before `import deepspeed`.",
    fingerprint=Fingerprint(
        SCHEDULER,
        digests=["f53631c3ba15", "b919cdb2c145", "a611fffc8e09", "94503d6d7c4d", "4790ad729215"],
    ),
)


@patch.around_import(SCHEDULER)
def supply_the_constant() -> Iterator[None]:
    import numpy

    if "BUFSIZE" not in vars(numpy):
        patch.trigger()
    with override_name(vars(numpy), "BUFSIZE", NUMPY_1_BUFSIZE):
        yield
