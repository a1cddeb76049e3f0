"""What users do in a training loop. Each function is the user's code, whoever trains the model.

A step's gradient is the sum of its backward calls, divided by its micro-batches and its ranks.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tools.loops.jobs import (
    ACCELERATE,
    DEEPSPEED,
    TRAINER,
    keeps_torch_grads,
    moves_without_gradient,
)
from tools.loops.registry import Place, Situation, operation

if TYPE_CHECKING:
    from tools.loops.inside.script import Script

ENGINE_ONLY, OWN_LOOP = (DEEPSPEED,), (DEEPSPEED, ACCELERATE)
LAYERS = ("1", "2", "0", "3")
CLEARERS = ("engine", "optimizer", "model")  # whose zero_grad() is called
SKIP = "skip(during=step)"


@operation(Place.BATCH, often=0)
def batch(script: Script) -> None:
    for rank in script.micro_batch():
        script.trainee.backward(script.loss(rank))
        if script.job.override == "second-backward":
            script.trainee.backward(script.attacked_loss(rank))


@operation(Place.STEP, often=0)
def step(script: Script) -> None:
    if script.job.framework == DEEPSPEED:  # a wrong rate is wrong even if the gradient is zero
        script.note_rate()
    script.step()


# Several calls a micro-batch


def _backward_takes_no_step(at: Situation) -> bool:
    """Over DeepSpeed, by design, `accelerator.backward` also steps."""
    alone = not at.job.deepspeed and at.arguments["first"] == "same"
    return alone or at.job.framework == DEEPSPEED


@operation(Place.BATCH, frameworks=OWN_LOOP)
def two_forwards(script: Script) -> None:
    """One backward through two forward calls, as with a pair of preferred and rejected texts."""
    for rank in script.micro_batch():
        script.trainee.backward(script.loss(rank) + script.loss(rank, part=1) / 2)


@operation(
    Place.BATCH,
    often=3,
    frameworks=OWN_LOOP,
    fits=_backward_takes_no_step,
    order=("alternating", "forwards-first", "reversed", "retained"),
    first=("same", "same", "tensor"),
)
def two_backwards(script: Script, order: str, first: str) -> None:
    """Two losses with a backward each. "retained" takes both from one forward call."""
    for rank in script.micro_batch():
        loss = script.loss(rank)
        other = loss.pow(2) / 4 if order == "retained" else None
        if order in ("forwards-first", "reversed"):
            other = script.loss(rank, part=1)
            loss, other = (other, loss) if order == "reversed" else (loss, other)
        script.trainee.backward(loss, by_tensor=first == "tensor", retain=order == "retained")
        script.trainee.backward(script.loss(rank, part=1) if other is None else other)


@operation(Place.BATCH, frameworks=ENGINE_ONLY, fits=lambda at: at.release >= (0, 18, 3))
def tensor_backward(script: Script) -> None:
    """`loss.backward()`, in a loop that may otherwise call `engine.backward()`."""
    for rank in script.micro_batch():
        script.trainee.backward(script.loss(rank), by_tensor=True)


@operation(Place.BEFORE_BATCH, frameworks=OWN_LOOP)
def idle_forward(script: Script) -> None:
    """A forward call that builds a graph, and is only logged."""
    for rank in script.trainee.ranks:
        script.note(rank, {"loss": script.loss(rank, part=2)})


def _allows_autograd_grad(at: Situation) -> bool:
    return at.job.weights != "recomputed"  # torch refuses it under a reentrant checkpoint


@operation(
    Place.BEFORE_BATCH,
    often=2,
    frameworks=OWN_LOOP,
    fits=_allows_autograd_grad,
    of=("inputs", "weights"),
)
def autograd_grad(script: Script, of: str) -> None:
    """Look at a gradient without accumulating it, as adversarial training does."""
    for rank in script.trainee.ranks:
        script.note(rank, script.slopes(rank, of)[1])


@operation(Place.BATCH, frameworks=OWN_LOOP, fits=_allows_autograd_grad)
def penalty(script: Script) -> None:
    """A gradient penalty: the loss holds the result of `autograd.grad`."""
    for rank in script.micro_batch():
        loss, slopes = script.slopes(rank, "inputs", create_graph=True)
        script.trainee.backward(loss + slopes["inputs"].pow(2).sum())


# Throwing gradients away


@operation(
    Place.BEFORE_BATCH,
    often=4,
    frameworks=ENGINE_ONLY,
    loss=("finite", "nan"),
    by=CLEARERS,
)
def discard(script: Script, loss: str, by: str) -> None:
    """Backward, then `zero_grad()` and no step. The step's earlier micro-batches go too."""
    for rank in script.micro_batch(counts=False):
        script.trainee.backward(script.loss(rank, part=3) * float(1 if loss == "finite" else loss))
    script.trainee.zero_grad(by)


@operation(
    Place.BATCH,
    often=3,
    frameworks=ENGINE_ONLY,
    fits=lambda at: not moves_without_gradient(at.job),  # so that no gradient is as zeros
    loss=("finite", "nan"),
    by=CLEARERS,
)
def discard_and_go_on(script: Script, loss: str, by: str) -> None:
    """The same, but it counts as a micro-batch, and the step is taken when it is due."""
    for rank in script.micro_batch():
        script.trainee.backward(script.loss(rank) * float(1 if loss == "finite" else loss))
        if rank == script.trainee.ranks[-1]:  # before the micro-batch's `engine.step()`
            script.trainee.zero_grad(by)


@operation(Place.BEFORE_BATCH, frameworks=ENGINE_ONLY, by=CLEARERS)
def zero_grad(script: Script, by: str) -> None:
    """Redundant at the start of a step. Later, it drops the micro-batches so far."""
    script.trainee.zero_grad(by)


@operation(Place.BATCH, often=4, frameworks=ENGINE_ONLY, fits=lambda at: at.job.is_fp16)
def overflow(script: Script) -> None:
    """fp16 overflows, so the step is skipped, as under torch's GradScaler."""
    for rank in script.micro_batch():
        script.trainee.backward(script.loss(rank) * float("inf"))


# Which weights take part


def _ranks_may_differ(at: Situation) -> bool:
    """ZeRO-3 gathers a layer from every rank, so all must run it."""
    return at.arguments["on"] == "all" or (at.job.ranks > 1 and at.job.stage < 3)


@operation(
    Place.BEFORE_BATCH,
    often=5,
    fits=_ranks_may_differ,
    layer=LAYERS,
    on=("all", "all", "first", "others", "each"),
    during=("batch", "step"),
)
def skip(script: Script, layer: str, on: str, during: str) -> None:
    """Leave out a layer, on some ranks or on all. With "each", every rank omits another one."""
    ranks = range(script.job.ranks)
    chosen = {"first": ranks[:1], "others": ranks[1:]}.get(on, ranks)
    shift = on == "each"
    script.skip({rank: (int(layer) + rank * shift) % len(LAYERS) for rank in chosen}, during)


def _frozen_is_unused(at: Situation) -> bool:
    """By design, momentum and decay go on moving a weight that stays in a flat buffer."""
    return keeps_torch_grads(at.job) or not moves_without_gradient(at.job)


@operation(Place.BETWEEN_STEPS, often=2, fits=_frozen_is_unused, layer=LAYERS[:2])
def freeze(script: Script, layer: str) -> None:
    script.trainee.set_frozen(int(layer), True)


def _may_thaw(at: Situation) -> bool:
    """ZeRO has no place for a layer that was frozen from the start."""
    return _frozen_is_unused(at) and (at.job.weights, at.arguments["layer"]) != ("frozen", "1")


@operation(Place.BETWEEN_STEPS, fits=_may_thaw, layer=LAYERS[:2])
def freeze_and_thaw(script: Script, layer: str) -> None:
    """Freeze a layer for one step."""
    script.trainee.set_frozen(int(layer), True)
    script.after_step.append(lambda: script.trainee.set_frozen(int(layer), False))


# Gradients by hand


def _grads_can_be_read(at: Situation) -> bool:
    return keeps_torch_grads(at.job) or (at.job.stage > 0 and at.release >= (0, 8, 3))


def _grads_can_be_set(at: Situation) -> bool:
    return keeps_torch_grads(at.job) or (at.job.stage > 0 and at.release >= (0, 15, 3))


@operation(
    Place.BEFORE_STEP, often=2, frameworks=ENGINE_ONLY, fits=_grads_can_be_read, companion=SKIP
)
def read_grads(script: Script) -> None:
    gradients = script.trainee.gradients()
    for rank in script.trainee.ranks:
        script.note(rank, gradients)


@operation(
    Place.BEFORE_STEP,
    often=2,
    frameworks=ENGINE_ONLY,
    fits=_grads_can_be_set,
    companion=SKIP,
    layer=LAYERS,
)
def set_grad(script: Script, layer: str) -> None:
    name = f"layers.{layer}.weight"
    if name in script.trainee.trainable():
        script.trainee.set_gradient(name, script.constant_gradient())


@operation(
    Place.BEFORE_STEP, often=1.5, frameworks=ENGINE_ONLY, fits=_grads_can_be_set, companion=SKIP
)
def clip_by_hand(script: Script) -> None:
    gradients = script.trainee.gradients()
    norm: Any = sum(gradient.pow(2).sum() for gradient in gradients.values()) ** 0.5
    for rank in script.trainee.ranks:
        script.note(rank, {"norm": norm})
    for name, gradient in gradients.items():
        script.trainee.set_gradient(name, gradient / (4 * norm).clamp(min=1))


@operation(Place.BATCH, frameworks=ENGINE_ONLY, how=("instead", "again"))
def reduce_by_hand(script: Script, how: str) -> None:
    """Call `engine.allreduce_gradients()`: instead of the engine, or after it."""
    for rank in script.micro_batch():
        with script.trainee.reducing_by_hand(instead=how == "instead"):
            script.trainee.backward(script.loss(rank))


# Two engines


@operation(Place.ANYWHERE, frameworks=ENGINE_ONLY)
def other_step(script: Script) -> None:
    """A second engine takes a whole step of its own."""
    script.train_other()


@operation(Place.BATCH, often=2, frameworks=ENGINE_ONLY, role=("teacher", "reward", "critic"))
def with_other(script: Script, role: str) -> None:
    """The loss passes through a second engine.

    A teacher gives a target, and a frozen reward model a gradient. A critic gets a gradient
    too, which it clears before its own step, as in a GAN.
    """
    for rank in script.micro_batch():
        script.trainee.backward(script.loss_with_other(rank, role))
    if role == "critic":
        script.other.zero_grad("engine")
        script.train_other()


# Around the training


@operation(Place.ANYWHERE, often=2)
def evaluate(script: Script) -> None:
    loss = script.trainee.evaluate(script.data(0, part=4))  # every rank has the same data
    for rank in script.trainee.ranks:
        script.note(rank, {"loss": loss})


@operation(Place.BETWEEN_STEPS)
def halve_rate(script: Script) -> None:
    for group in script.trainee.groups():
        group["lr"] /= 2


@operation(Place.ANYWHERE, often=0.5, frameworks=ENGINE_ONLY)
def save(script: Script) -> None:
    script.save()


def _load_has_one_meaning(at: Situation) -> bool:
    """In half precision a partial load may take the master weights, or the rounded ones."""
    direct_in_fp32 = at.job.framework == DEEPSPEED and not at.job.is_half
    if at.arguments["part"] != "all" and not (direct_in_fp32 and at.release >= (0, 4, 2)):
        return False
    return at.job.framework != TRAINER or at.arguments["into"] == "new"


@operation(
    Place.BETWEEN_STEPS,
    often=3,
    fits=_load_has_one_meaning,
    companion="save",
    into=("new", "live"),
    part=("all", "no-optimizer", "weights"),
)
def load(script: Script, into: str, part: str) -> None:
    """Load the last `save`, or without one, a checkpoint written now."""
    script.load(new=into == "new", part=part)


@operation(Place.ANYWHERE, often=1.5)
def apply(script: Script) -> None:
    """The patched run calls `trainfix.apply()` only here."""
    script.apply_late()
