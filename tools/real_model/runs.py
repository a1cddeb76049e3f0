"""Where the pretrained model is trained, and on which cases."""

from __future__ import annotations

from typing import NamedTuple

from tools.grid.trainer.suite import SUITE
from tools.stacks.environment import GPUS, Environment
from trainfix.repros.kit import runner
from trainfix.repros.kit.outcome import Run

LORA, ZERO = ("LoRA after a prompt", "LoRA on every token"), ("ZeRO-2",)


class FineTune(NamedTuple):
    where: Environment
    cases: tuple[str, ...]

    def run(self, patched: bool) -> Run:
        python, env = self.where.python, self.where.variables()
        module = "tools.real_model.cases"
        return runner.run(module, defaults=patched, cases=self.cases, python=python, env=env)


FINE_TUNES = {
    **{
        f"transformers=={release}": FineTune(SUITE.environment(release), LORA)
        for release in ("4.44.2", "4.46.3", "4.51.3", "4.57.6", "5.27.1")
    },
    **{
        pin: FineTune(Environment(standin=GPUS).adding(pin), ZERO)
        for pin in ("deepspeed==0.18.2", "deepspeed==0.18.3", "deepspeed==0.20.4")
    },
}
