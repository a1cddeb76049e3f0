"""The user's script: runs a loop's operations on a trainee, and keeps what they read."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import torch

from tools.loops.inside.model import Data, attacked, data_of
from tools.loops.inside.trainee import Trainee
from tools.loops.jobs import ACCELERATE
from tools.loops.registry import Action
from trainfix.repros.jobs import models
from trainfix.repros.jobs.job import Job
from trainfix.repros.training import Weights

FINAL = "weights"  # how the names of the readings at a loop's end begin


class Script:
    def __init__(
        self,
        job: Job,
        actions: Sequence[Action],
        new_trainee: Callable[[Job, Sequence[int]], Trainee],
        ranks: Sequence[int],
        folder: Path,
        apply_late: Callable[[], object] = lambda: None,
    ) -> None:
        self.job, self.actions, self.folder = job, actions, folder
        self.apply_late = apply_late
        self.trainee = new_trainee(job, ranks)
        self.readings: dict[str, Weights] = {}
        self.after_step: list[Callable[[], object]] = []
        self.position = 0
        self._new_trainee = new_trainee
        self._other: Trainee | None = None
        self._skips: dict[str, list[Mapping[int, int]]] = {"batch": [], "step": []}
        self._saved: Path | None = None

    def run(self) -> dict[str, Weights]:
        self.perform_all()
        for whose, trainee in (("", self.trainee), (" of the other engine", self._other)):
            if trainee is not None:
                weights = trainee.masters() if self.job.is_half else trainee.weights()
                for rank in trainee.ranks:
                    self.readings[f"{FINAL}{whose} on rank {rank}"] = weights
        return self.readings

    def perform_all(self) -> None:
        while self.position < len(self.actions):
            self.perform_next()

    def perform_next(self) -> None:
        operation = self.action.operation
        operation.kind.perform(self, **operation.arguments)
        self.position += 1

    @property
    def action(self) -> Action:
        return self.actions[self.position]

    def note(self, rank: int, values: Weights) -> None:
        name = f"{self.action.operation.name} #{self.position} on rank {rank}"
        self.readings[name] = {key: value.detach().cpu().clone() for key, value in values.items()}

    def note_rate(self) -> None:
        for rank in self.trainee.ranks:
            self.note(rank, {"rate": torch.tensor(self.trainee.groups()[0]["lr"])})

    def micro_batch(self, counts: bool = True) -> Iterator[int]:
        """Yield each rank that this process works for, inside the micro-batch."""
        last = self.action.done + 1 == self.job.accumulation
        with self.trainee.micro_batch(last, counts):
            for rank in self.trainee.ranks:
                self.trainee.model.skipped = self.skipped(rank)
                yield rank
        self.end_micro_batch()

    def end_micro_batch(self) -> None:
        self.trainee.model.skipped = ()
        self._skips["batch"].clear()

    def step(self) -> None:
        self.trainee.step()
        self._skips["step"].clear()
        while self.after_step:
            self.after_step.pop()()

    def skip(self, layer_of_rank: Mapping[int, int], during: str) -> None:
        self._skips[during].append(layer_of_rank)

    def skipped(self, rank: int) -> set[int]:
        return {skip[rank] for skips in self._skips.values() for skip in skips if rank in skip}

    def data(self, rank: int, part: int = 0) -> Data:
        data = data_of(self.job, self.action.batch, rank, part)
        return Data(*(half.to(self.trainee.device) for half in data))

    def loss(self, rank: int, part: int = 0) -> Any:
        return self.trainee.model.loss_on(self.trainee.call, self.data(rank, part))

    def attacked_loss(self, rank: int) -> Any:
        inputs, targets = self.data(rank)
        return self.trainee.model.loss_on(self.trainee.call, Data(attacked(inputs), targets))

    def slopes(self, rank: int, of: str, create_graph: bool = False) -> tuple[Any, Weights]:
        """A loss, and its gradient with respect to the inputs or the last weight."""
        data, model = self.data(rank), self.trainee.model
        source = data.inputs.requires_grad_() if of == "inputs" else model.bias.weight
        loss = model.loss_on(self.trainee.call, data)
        return loss, {of: torch.autograd.grad(loss, source, create_graph=create_graph)[0].float()}

    def constant_gradient(self) -> torch.Tensor:
        return torch.full((models.WIDTH, models.WIDTH), 0.0625)

    @property
    def other(self) -> Trainee:
        if self._other is None:
            by_tensor = self.job.loop.startswith("tensor")
            simpler = self.job._replace(
                accumulation=1, loop="tensor" if by_tensor else "engine", output="loss"
            )
            self._other = self._new_trainee(simpler, self.trainee.ranks)
        return self._other

    def train_other(self) -> None:
        other = self.other
        with other.micro_batch(last=True, counts=True):
            for rank in other.ranks:
                other.backward(other.model.loss_on(other.call, self.data(rank, part=5)))
        other.step()

    def loss_with_other(self, rank: int, role: str) -> Any:
        other, (inputs, targets) = self.other, self.data(rank)
        if role == "teacher":
            with torch.no_grad():
                targets = targets + other.call(inputs) / 2
            return self.trainee.model.loss_on(self.trainee.call, Data(inputs, targets))
        held = list(other.trainable().values()) if role == "reward" else []
        for weight in held:
            weight.requires_grad_(False)
        loss = other.call(self.trainee.call(inputs), targets)
        for weight in held:
            weight.requires_grad_(True)
        return loss

    def save(self) -> Path:
        self._saved = self.folder / f"checkpoint-{self.position}"
        self.trainee.save(self._saved)
        return self._saved

    def load(self, new: bool, part: str) -> None:
        earlier = self._saved
        folder = earlier or self.save()
        if earlier:  # the load undoes the steps since then, so they are judged here
            weights = self.trainee.masters() if self.job.is_half else self.trainee.weights()
            for rank in self.trainee.ranks:
                self.readings[f"{FINAL} before #{self.position} on rank {rank}"] = weights
        self._saved = None
        if new:
            self.trainee.start()
            self.trainee.freeze_again()
        self.trainee.load(folder, part)
        for rank in self.trainee.ranks if self.job.framework == ACCELERATE else ():
            restored = torch.tensor(float(self.trainee.has_saved_random_state))
            self.readings[f"random state #{self.position} on rank {rank}"] = {"restored": restored}
