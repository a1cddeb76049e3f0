"""Tiny models in plain torch, and their batches. `Model` holds and uses weights as a job says."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Optional

import torch
from torch.utils.checkpoint import checkpoint

from trainfix.repros.jobs.job import Job

WIDTH, BATCH_SIZE = 8, 4
# Builds a model that is called like `Net`. None stands for the job's own `Model`.
MakeModel = Optional[Callable[[], torch.nn.Module]]


class Layer(torch.nn.Module):
    """Computes in float32 whatever its weight's type: old CPU builds have no half matmul."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(initial_weight(seed))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.tanh(hidden @ self.weight.float())


class Net(torch.nn.Module):
    """Four layers. A subclass overrides `transform` to use them some other way."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer(seed) for seed in range(4))

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden

    def forward(self, micro_step: int, rank: int) -> Any:
        """The loss on the batch that this rank gets at this micro-step."""
        inputs, targets = batch(micro_step, rank).to(next(self.parameters()).device)
        return (self.transform(inputs, micro_step, rank) - targets).pow(2).mean()


def initial_weight(seed: int) -> torch.Tensor:
    """Multiples of 1/64, which fp16 and bf16 hold exactly."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-32, 33, (WIDTH, WIDTH), generator=generator).float() / 64


def batch(micro_step: int, rank: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(1000 + 16 * micro_step + rank)
    return torch.randn(2, BATCH_SIZE, WIDTH, generator=generator, dtype=torch.float32)


def model_of(job: Job, make_model: MakeModel) -> torch.nn.Module:
    if make_model is None:
        return Model(job)
    if (job.weights, job.output) != ("plain", "loss"):
        raise ValueError(f"a custom model would ignore the weights and output of {job}")
    return make_model()


def loss_of(model: torch.nn.Module, call: Any) -> Callable[[int, int], torch.Tensor]:
    """The loss for a micro-step and a rank, by way of `call`: the model, or its engine."""
    return partial(model.loss, call) if isinstance(model, Model) else call


class Bias(torch.nn.Module):
    """Has an odd number of elements, so that partitions need padding."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((size,), 0.125))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden + torch.nn.functional.pad(self.weight.float(), (0, WIDTH - len(self.weight)))


class Shuffle(torch.nn.Module):
    """Holds integers that neither bf16 nor fp16 can."""

    def __init__(self) -> None:
        super().__init__()
        self.order = torch.nn.Parameter(torch.arange(WIDTH).flip(0) + 4097, requires_grad=False)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden[:, self.order % WIDTH]


class Model(torch.nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.shuffle = Shuffle() if job.weights == "integer" else torch.nn.Identity()
        self.layers = torch.nn.ModuleList(map(Layer, range(4 + (job.weights == "unused"))))
        self.bias = Bias(WIDTH - 1)
        self.nothing = Bias(0) if job.weights == "zero-size" else torch.nn.Identity()
        self.fixed: torch.nn.Module = Layer(seed=4).requires_grad_(False)  # for a frozen group
        if job.weights == "tied":
            self.layers[3].weight = self.layers[0].weight
        if job.weights == "frozen":
            self.layers[1].requires_grad_(False)

    def route(self, micro_step: int, rank: int) -> list[int]:
        """The layers that this rank runs at this micro-step."""
        routes = {
            "shared": [0, 1, 2, 1, 3],
            # Over a run a layer misses first, middle and last micro-batches, and whole steps.
            "conditional": [0, 1, 3] if micro_step % 7 in (0, 3) else [0, 2, 3],
            "swapped-by-rank": [0, 1 + rank % 2, 3],
            "skipped-by-rank": [0, 1, 3] if rank else [0, 1, 2, 3],
            "reordered-by-rank": [0, 2, 1, 3] if rank else [0, 1, 2, 3],
        }
        return routes.get(self.job.weights, [0, 1, 2, 3])

    def forward(self, micro_step: int, rank: int) -> Any:
        inputs, targets = batch(micro_step, rank).to(self.bias.weight.device)
        return self.run(self.route(micro_step, rank), inputs, targets)

    def run(self, route: list[int], inputs: torch.Tensor, targets: torch.Tensor | None) -> Any:
        """The job's kind of output, or with no targets the logits."""
        hidden = self.shuffle(self.fixed(inputs))
        for number in route:
            layer = self.layers[number]
            recomputes = self.job.weights == "recomputed" and torch.is_grad_enabled()
            if recomputes and hidden.requires_grad:
                layer = partial(checkpoint, layer, use_reentrant=True)
            hidden = hidden + layer(hidden) / 2
        if self.job.output == "side-loss":  # as a router keeps its balancing loss
            self.side_loss = hidden.pow(2).mean()
        logits = self.nothing(self.bias(hidden))
        if targets is None:
            return logits
        loss = self.objective(logits, targets)
        outputs = {
            "loss": loss,
            "tuple": (loss, logits),
            "dict": {"loss": loss, "logits": logits, "hidden_states": (hidden, logits)},
            "halves": logits.chunk(2),
        }
        return outputs.get(self.job.output, logits)

    def objective(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (logits - targets).pow(2).mean()

    def loss(self, call: Callable[..., Any], *given: Any, aim: Any = 1) -> torch.Tensor:
        """What a training loop makes of the output of `call`: this model, or its engine."""
        output, kind = call(*given), self.job.output
        if kind == "loss":
            return output
        if kind == "tuple":
            return output[0]
        if kind == "dict":  # the logits reach the loss twice: inside the model, and here
            return output["loss"] + output["logits"].pow(2).mean() / 4
        if kind == "reused-layer":  # called once by the engine, and once behind its back
            return (self.layers[0](output) - 1).pow(2).mean()
        if kind == "halves":
            return (output[0] - 1).pow(2).mean()
        return (output - aim).pow(2).mean() + (self.side_loss / 2 if kind == "side-loss" else 0)
