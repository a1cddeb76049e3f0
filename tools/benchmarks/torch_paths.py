"""Each path of torch that a default patch wraps, on work that meets no bug: patched over unpatched.

python dev.py on STACK -m tools.benchmarks.torch_paths [NAME...]

The model has only 2M weights, so that Python's share is large. A path named `bare_` is an
empty call, which shows the wrapper's whole cost, and is given in microseconds too.
"""

from __future__ import annotations

import copy
import importlib.util
import json
import statistics
import sys
import time
from typing import Any, Callable

import torch
from torch.optim import lr_scheduler, swa_utils
from torch.utils import data
from torch.utils.checkpoint import checkpoint

import trainfix
from tools.benchmarks.measuring import paired_ratio
from trainfix import releases

ROUNDS, SECONDS_A_ROUND = 30, 0.02
WIDTH, PASSES = 512, 256
Work = Callable[[], object]
PATHS: dict[str, Callable[[], Work]] = {}


def path(prepare: Callable[[], Work]) -> Callable[[], Work]:
    PATHS[prepare.__name__] = prepare
    return prepare


def autocast() -> Any:
    return torch.autocast("cpu", torch.bfloat16)


def model_and_batch(rows: int) -> tuple[Any, Any]:
    layers = [(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(8)]
    return torch.nn.Sequential(*(layer for pair in layers for layer in pair)), torch.randn(
        rows, WIDTH
    )


def entering(inner: Callable[[], Any]) -> Work:
    def work() -> None:
        with inner():
            pass

    return work


@path
def bare_no_grad() -> Work:
    return entering(torch.no_grad)


@path
def bare_autocast() -> Work:
    return entering(autocast)


@path
def bare_histc() -> Work:
    values = torch.rand(8)
    return lambda: values.histc()


@path
def training_step() -> Work:
    model, batch = model_and_batch(128)
    optimizer = torch.optim.AdamW(model.parameters())

    def work() -> None:
        with autocast():
            hidden = model[:8](batch)
            with torch.no_grad():  # as in a rotary embedding
                angles = batch.cos()
            loss = checkpoint(model[8:], hidden * angles, use_reentrant=True).float().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return work


@path
def distillation_step() -> Work:
    (student, batch), (teacher, _) = model_and_batch(128), model_and_batch(128)

    def work() -> None:
        with autocast():
            output = student(batch)
            with torch.no_grad():
                target = teacher(batch)
        (output - target).float().square().mean().backward()

    return work


def evaluation(outer: Callable[[], Any], inner: Callable[[], Any]) -> Work:
    model, batch = model_and_batch(16)

    def work() -> None:
        with outer():
            for _ in range(PASSES):
                with inner():
                    model(batch)

    return work


@path
def evaluation_with_no_grad_inside_autocast() -> Work:
    return evaluation(autocast, torch.no_grad)


@path
def evaluation_with_autocast_inside_no_grad() -> Work:
    return evaluation(torch.no_grad, autocast)


@path
def generation_after_a_projection() -> Work:
    (model, batch), project = model_and_batch(1), torch.nn.Linear(WIDTH, WIDTH)

    def work() -> None:
        with autocast():
            state = project(batch)
            with torch.no_grad():
                for _ in range(PASSES):
                    state = model(state)

    return work


@path
def routing_to_experts() -> Work:
    model, batch = model_and_batch(128)
    model.requires_grad_(False)
    return lambda: model(batch).argmax(1).float().histc(WIDTH, 0, WIDTH)


def epoch(dataset: Any) -> Work:
    return lambda: list(data.DataLoader(dataset, batch_size=32))


@path
def loading_tensors() -> Work:
    return epoch(data.TensorDataset(torch.randn(512, WIDTH)))


@path
def loading_a_subset() -> Work:
    return epoch(data.Subset(data.TensorDataset(torch.randn(512, WIDTH)), range(512)))


def hugging_face_rows() -> Any:
    import datasets

    return datasets.Dataset.from_dict({"ids": [[1] * 64] * 512}).with_format("torch")


def loading_hugging_face_rows() -> Work:
    return epoch(hugging_face_rows())


def loading_hugging_face_rows_through_an_override() -> Work:
    def read(self: Any, index: int) -> Any:
        return self.dataset[self.indices[index]]

    split = type("Split", (data.Subset,), {"__getitem__": read})
    return epoch(split(hugging_face_rows(), range(512)))


if importlib.util.find_spec("datasets"):
    path(loading_hugging_face_rows)
    path(loading_hugging_face_rows_through_an_override)


@path
def a_schedule_of_30_steps() -> Work:
    model, batch = model_and_batch(1)
    model(batch).sum().backward()

    def work() -> None:
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
        parts = [
            lr_scheduler.LinearLR(optimizer, total_iters=10),
            lr_scheduler.CosineAnnealingLR(optimizer, 10),
            lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 10),
        ]
        scheduler = lr_scheduler.SequentialLR(optimizer, parts, [10, 20])
        for _ in range(30):
            optimizer.step()
            scheduler.step()

    return work


@path
def load_state_dict() -> Work:
    model, _ = model_and_batch(1)
    saved = model_and_batch(1)[0].state_dict()
    return lambda: model.load_state_dict(saved)


def saving_and_loading(build: Callable[..., Any]) -> Work:
    model, batch = model_and_batch(1)
    optimizer = build(model.parameters())
    model(batch).sum().backward()
    optimizer.step()
    return lambda: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


@path
def resuming_an_optimizer() -> Work:
    return saving_and_loading(torch.optim.AdamW)


@path
def resuming_an_optimizer_of_ones_own() -> Work:
    def step(self: Any) -> Any:
        return torch.optim.AdamW.step(self)

    return saving_and_loading(type("Own", (torch.optim.AdamW,), {"step": step}))


@path
def a_step_with_an_average() -> Work:
    model, batch = model_and_batch(128)
    model = torch.nn.Sequential(model, torch.nn.BatchNorm1d(WIDTH))
    optimizer, average = torch.optim.AdamW(model.parameters()), swa_utils.AveragedModel(model)

    def work() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        average.update_parameters(model)

    return work


@path
def update_bn() -> Work:
    model, batch = model_and_batch(128)
    model.append(torch.nn.BatchNorm1d(WIDTH))
    return lambda: swa_utils.update_bn([batch] * 2, model)


def distributed_state_dict() -> Work:
    from torch.distributed.checkpoint import state_dict

    model, batch = model_and_batch(1)
    optimizer = torch.optim.AdamW(model.parameters())
    model(batch).sum().backward()
    optimizer.step()
    return lambda: state_dict.get_state_dict(model, optimizer)


if releases("torch", since="2.2").covers_installed():
    path(distributed_state_dict)


def compare(work: Work, in_microseconds: bool) -> str:
    work()
    started = time.process_time()
    work()
    repeats = max(1, int(SECONDS_A_ROUND / (time.process_time() - started)))
    times: dict[bool, list[float]] = {True: [], False: []}

    def seconds(patched: bool) -> float:
        trainfix.apply()  # on both sides, as it leaves the interpreter's caches cold
        if not patched:
            trainfix.revert()
        work()
        started = time.process_time()
        for _ in range(repeats):
            work()
        times[patched].append((time.process_time() - started) / repeats)
        trainfix.revert()
        return times[patched][-1]

    figure = paired_ratio(lambda: seconds(True), lambda: seconds(False), ROUNDS)
    extra = statistics.median(times[True]) - statistics.median(times[False])
    return f"{figure}, {extra * 1e6:.1f} us more" if in_microseconds else figure


def main() -> None:
    figures = {}
    for name in sys.argv[1:] or PATHS:
        figures[name.replace("_", " ")] = compare(PATHS[name](), name.startswith("bare_"))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
