"""A model trained through accelerate, over DeepSpeed or alone."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterator

import accelerate
import torch

from tools.loops.inside import zero
from tools.loops.inside.model import CLIP_NORM, Model, sgd
from tools.loops.inside.trainee import Trainee
from tools.loops.setups import Setup
from trainfix.repros.kit.reproducer import CannotRun


def forget_accelerators(setup: Setup) -> None:
    """accelerate keeps its state in the process, and a resumed run would be in a new one."""
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()
    if not setup.engine:
        os.environ.pop("LOCAL_RANK", None)  # else it starts a process group


def require_ranks(accelerator: accelerate.Accelerator, setup: Setup) -> None:
    if accelerator.num_processes != setup.ranks:
        raise CannotRun(f"accelerate counts {accelerator.num_processes} of {setup.ranks} ranks")


class Accelerated(Trainee):
    def start(self) -> None:
        setup, plugin = self.setup, None
        forget_accelerators(setup)
        if setup.engine:
            config = zero.config(setup, setup.accumulation)
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False)
        self.accelerator = accelerate.Accelerator(
            deepspeed_plugin=plugin,
            gradient_accumulation_steps=setup.accumulation,
            mixed_precision="bf16" if setup.is_half else "no",
        )
        require_ranks(self.accelerator, setup)
        self.model = Model(setup)
        self.call, self.optimizer = self.accelerator.prepare(self.model, sgd(self.model))

    @contextlib.contextmanager
    def micro_batch(self, last: bool, counts: bool) -> Iterator[None]:
        with contextlib.ExitStack() as contexts:
            if self.setup.style == "counted":
                contexts.enter_context(self.accelerator.accumulate(self.call))
            elif self.setup.style == "no-sync" and not last:
                contexts.enter_context(self.accelerator.no_sync(self.call))
            yield
            if last or self.setup.style == "counted":
                self._step_if_due(last)

    def _step_if_due(self, last: bool) -> None:
        if last and self.setup.clipping:
            self.accelerator.clip_grad_norm_(self.model.parameters(), CLIP_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def backward(self, loss: torch.Tensor, by_tensor: bool = False, retain: bool = False) -> None:
        self.accelerator.backward(loss, **({"retain_graph": True} if retain else {}))

    def step(self) -> None:
        """Already taken, in the last micro-batch."""

    def save(self, folder: Path) -> None:
        self.accelerator.save_state(str(folder), safe_serialization=False)
        torch.save(torch.rand(1), self._next_draw(folder))
        self.accelerator.wait_for_everyone()

    def load(self, folder: Path, part: str) -> None:
        self.accelerator.load_state(str(folder))
        self.has_saved_random_state = torch.equal(
            torch.rand(1), torch.load(self._next_draw(folder))
        )

    def _next_draw(self, folder: Path) -> Path:
        return folder / f"next-draw-{self.ranks[0]}"
