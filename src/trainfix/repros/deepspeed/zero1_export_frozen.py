"""Export a ZeRO checkpoint, and compare with the trained model's own state."""

from functools import partial
from typing import Any

from trainfix.repros.deepspeed._export import export
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Reproducer, releases


class Renaming(models.Net):
    """Its state has other names than its weights, as under torch's `checkpoint_wrapper`."""

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        return {name.replace("layers", "blocks"): weight for name, weight in state.items()}


repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.10.0"))  # older ones refuse ZeRO-1
case("a frozen layer")(partial(export, stage=1, frozen=True))
case("a frozen and tied layer")(partial(export, stage=1, frozen=True, tied=True))
case("nothing frozen", healthy=True)(partial(export, stage=1, frozen=False))
case("a trained and tied layer", healthy=True, when=releases("deepspeed", since="0.10.1"))(
    partial(export, stage=1, frozen=False, tied=True)  # before, the export has its first name only
)
case("a renamed state", healthy=True)(partial(export, stage=1, frozen=False, kind=Renaming))
case("ZeRO-2", healthy=True)(partial(export, stage=2, frozen=True))
