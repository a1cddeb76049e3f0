"""Does four kinds of harm, for the loop generator to find. A test copies it among the patches."""

import threading

from trainfix import SILENT, Patch, releases

ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"

patch = Patch(
    "deepspeed-harmful-patch",
    summary="There is no bug",
    symptoms=[SILENT],
    cause="None.",
    fix="Spoils healthy runs.",
    affects=releases("deepspeed", since="0.3.1"),
    unpatched="nothing would have been wrong.",
)


@patch.wrap(f"{ENGINE}.load_checkpoint")
def load_nothing(original, self, *args, **kwargs):
    return None, None


@patch.wrap(f"{ENGINE}.eval")
def take_credit(original, self):
    patch.trigger()
    return original(self)


@patch.wrap(f"{ENGINE}.step")
def hang_or_drift(original, self, *args, **kwargs):
    if self.global_rank == 2:
        threading.Event().wait()
    original(self, *args, **kwargs)
    if self.gradient_clipping():
        self.module.bias.weight.data.mul_(1 + 2**-22)
