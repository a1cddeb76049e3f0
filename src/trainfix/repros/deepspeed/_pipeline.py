"""Train four layers in a pipeline of two stages, and hold each stage to plain PyTorch."""

from __future__ import annotations

from functools import partial
from typing import Any, Iterator, NamedTuple

import torch
import torch.utils.checkpoint

from trainfix.core.gate import Gate
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

STEPS, RATE = 2, 0.5
CHECKPOINTS_ON_CPU = releases("deepspeed", since="0.20.3")  # with its own function


class Pipe(NamedTuple):
    stage: int = 0  # of ZeRO
    micro_batches: int = 1
    clip: float = 0.0
    half: bool = False
    tied: bool = False  # the first layer and the last
    frozen: bool = False  # the first layer
    tokens: bool = False  # the first layer is an embedding
    interval: int = 0  # layers in a checkpoint
    first_only: bool = False  # no other layer is checkpointed
    tuples: bool = False  # the layers pass on a second tensor, which depends on the first


class Layer(models.Layer):
    def __init__(self, seed: int, pipe: Pipe) -> None:
        super().__init__(seed)
        self.weight.requires_grad_(not (pipe.frozen and seed == 0))
        self.pipe = pipe

    def forward(self, given: Any) -> Any:
        hidden = given[0] + given[1] if isinstance(given, tuple) else given
        if not hidden.is_floating_point():
            hidden = torch.nn.functional.one_hot(hidden, models.WIDTH)
        hidden = super().forward(hidden.float())
        hidden = hidden.half() if self.pipe.half else hidden
        return (hidden, hidden / 2) if self.pipe.tuples else hidden


class First(Layer):
    """DeepSpeed is told by class name which layers to checkpoint."""


def loss_of(outputs: Any, targets: torch.Tensor) -> torch.Tensor:
    hidden = outputs[0] + outputs[1] if isinstance(outputs, tuple) else outputs
    loss: torch.Tensor = (hidden.float() - targets.float()).pow(2).mean()
    return loss


def batches(pipe: Pipe) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    for micro_step in range(100):
        inputs, targets = models.batch(micro_step, 0)
        yield inputs.argmax(dim=1) if pipe.tokens else inputs, targets


def add_case(
    repro: Reproducer, name: str, pipe: Pipe, healthy: bool = False, when: Gate | None = None
) -> None:
    repro.case(name, ranks=2, healthy=healthy, when=when)(partial(train, pipe=pipe))


def start(rank: Rank, pipe: Pipe) -> Any:
    deepspeed = startup.join(rank)
    on_cpu = not torch.cuda.is_available()
    specs = [deepspeed.pipe.LayerSpec(Layer if seed else First, seed, pipe) for seed in range(4)]
    if pipe.tied:
        specs[0] = specs[3] = deepspeed.pipe.TiedLayerSpec("ends", Layer, 0, pipe)
    module = deepspeed.pipe.PipelineModule(
        specs,
        num_stages=2,
        loss_fn=loss_of,
        partition_method="uniform",
        activation_checkpoint_interval=pipe.interval,
        **({"checkpointable_layers": ["First"]} if pipe.first_only else {}),
    )
    if on_cpu and not CHECKPOINTS_ON_CPU.covers_installed():
        module.activation_checkpoint_func = torch.utils.checkpoint.checkpoint
    job = STOCK._replace(
        stage=pipe.stage,
        accumulation=pipe.micro_batches,
        precision="fp16" if pipe.half else "fp32",
    )
    config = {**driver.config_of(job), "gradient_clipping": pipe.clip}
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    return startup.initialize(module, config, optimizer=torch.optim.SGD(trained, lr=RATE))


def plain_model(pipe: Pipe) -> torch.nn.Sequential:
    layers = [Layer(seed, pipe) for seed in range(4)]
    return torch.nn.Sequential(*layers[:3], layers[0 if pipe.tied else 3])


def train(rank: Rank, pipe: Pipe) -> str:
    engine, data = start(rank, pipe), batches(pipe)
    for _ in range(STEPS):
        engine.train_batch(data)
    halves, copies = (
        vars(engine.optimizer).get(name, []) for name in ("fp16_groups", "fp32_groups")
    )
    masters = {id(half): copy for pair in zip(halves, copies) for half, copy in zip(*pair)}
    mine = dict(enumerate(engine.module.forward_funcs, 2 * rank.number))
    got = {
        f"layer {at}": masters.get(id(layer.weight), layer.weight).detach().cpu()
        for at, layer in mine.items()
    }
    first, want = (
        {f"layer {at}": layer.weight.detach() for at, layer in enumerate(model) if at in mine}
        for model in (plain_model(pipe), _trained_plainly(pipe))
    )
    tolerance = training.TOLERANCES[torch.float16 if pipe.half else torch.float32]
    torch.distributed.barrier()  # a stage that is wrong must not leave while the other still sends
    training.require_same_update(got, want, first, tolerance)
    return training.digest(got)


def _trained_plainly(pipe: Pipe) -> torch.nn.Sequential:
    model, data = plain_model(pipe), list(batches(pipe))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    step = training.plain_step(optimizer, clip_norm=pipe.clip or None)
    windows = [
        [data[at] for at, _ in window] for window in training.numbered(STEPS, 1, pipe.micro_batches)
    ]
    dtype = torch.float16 if pipe.half else torch.float32
    training.train_plainly(
        model, step, windows, lambda batch: loss_of(model(batch[0]), batch[1]), dtype
    )
    return model
