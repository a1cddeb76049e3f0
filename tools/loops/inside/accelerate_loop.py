"""A model trained through accelerate, over DeepSpeed or alone."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Iterator

import accelerate
import torch

from tools.loops.inside.engine import config_of
from tools.loops.inside.model import Model
from tools.loops.inside.trainee import Trainee
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.jobs.deepspeed.optimizers import optimizer_of
from trainfix.repros.jobs.job import CLIP_NORM, Job
from trainfix.repros.kit.reproducer import CannotRun


def forget_accelerators(job: Job) -> None:
    """accelerate keeps its state in the process, and a resumed run would be in a new one."""
    accelerate.state.AcceleratorState._reset_state(True)
    accelerate.state.GradientState._reset_state()
    if not job.deepspeed:
        stay_in_one_process()


class Accelerated(Trainee):
    def start(self) -> None:
        job, plugin = self.job, None
        forget_accelerators(job)
        if job.deepspeed:
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config_of(job), zero3_init_flag=False)
        self.accelerator = accelerate.Accelerator(
            deepspeed_plugin=plugin,
            gradient_accumulation_steps=job.accumulation,
            mixed_precision="bf16" if job.is_half else "no",
        )
        if self.accelerator.num_processes != job.ranks:
            raise CannotRun("this accelerate runs these ranks only with GPUs")
        self.model, self.device = Model(job), self.accelerator.device
        self.call, self.optimizer = self.accelerator.prepare(
            self.model, optimizer_of(self.model, job)
        )

    @contextlib.contextmanager
    def micro_batch(self, last: bool, counts: bool) -> Iterator[None]:
        with contextlib.ExitStack() as contexts:
            if self.job.loop == "engine":
                contexts.enter_context(self.accelerator.accumulate(self.call))
            elif self.job.loop == "no-sync" and not last:
                contexts.enter_context(self.accelerator.no_sync(self.call))
            yield
            if last or self.job.loop == "engine":
                self._step_if_due(last)

    def _step_if_due(self, last: bool) -> None:
        if last and self.job.clipping:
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
