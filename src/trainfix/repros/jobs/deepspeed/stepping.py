"""The ways in which a loop drives an engine through an accumulation window: a job's `loop`.

engine: `engine.backward` and `engine.step` for each micro-batch, which the engine counts.
marked: the loop marks the last micro-batch, and steps only after it.
trainer: the same, and it divides the loss, as accelerate does.
manual: the same, with no accumulation in the config.
repeated: no accumulation in the config and no marks: just several backward calls a step.
no-sync: the same, with all micro-batches but the last inside `no_sync()`.
forwards-first: as "repeated", with all of a step's forward calls before its backward calls.
tensor, tensor-...: as "engine" and the others, with `loss.backward()`, taken from 0.18.3 on.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from trainfix.repros.jobs.job import Job


def style_of(job: Job) -> str:
    """Its loop, whichever call runs the backward pass."""
    return "engine" if job.loop == "tensor" else job.loop.replace("tensor-", "")


def configured_accumulation(job: Job) -> int:
    is_told = job.framework != "deepspeed" or style_of(job) in ("engine", "marked", "trainer")
    return job.accumulation if is_told else 1


@contextlib.contextmanager
def micro_batch(engine: Any, job: Job, is_last: bool) -> Iterator[None]:
    style = style_of(job)
    if style in ("marked", "trainer", "manual"):
        engine.set_gradient_accumulation_boundary(is_last)
    with engine.no_sync() if style == "no-sync" and not is_last else contextlib.nullcontext():
        yield


def backward(engine: Any, job: Job, loss: Any, by_tensor: bool = False, **options: Any) -> None:
    """by_tensor: with `loss.backward()`, whatever the job's loop calls otherwise."""
    share = loss / job.accumulation
    given = loss if configured_accumulation(job) == job.accumulation else share
    if by_tensor or job.loop.startswith("tensor"):
        engine.scale(given).backward(**options)
    elif job.loop == "trainer":
        engine.backward(share, scale_wrt_gas=False, **options)
    else:
        engine.backward(given, **options)
