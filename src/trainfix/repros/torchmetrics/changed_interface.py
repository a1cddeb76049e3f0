"""Small programs that were written for older releases of torchmetrics."""

from __future__ import annotations

import math
import operator
from typing import Any, Callable

import torch
import torchmetrics
from torchmetrics import functional

from trainfix.core.gate import releases
from trainfix.patches.torchmetrics.changed_interface import patch
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
LABELS = torch.tensor([1, 1, 0, 0]), torch.tensor([1, 0, 0, 0])
VALUES = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([1.0, 2.0, 3.0])
IMAGE = torch.arange(256.0).view(1, 1, 16, 16)
# Each asks for the second class alone, as the installed release spells that.
HAS_TASK = releases("torchmetrics", since="0.11").covers_installed()
BINARY = {"task": "binary"} if HAS_TASK else {"multiclass": False}
TWO = {"task": "binary"} if HAS_TASK else {"num_classes": 2}

# By name: a use of it, and the result.
USES: dict[str, tuple[Callable[[], Any], float]] = {
    "F1": (lambda: torchmetrics.F1(**BINARY)(*LABELS), 2 / 3),
    "FBeta": (lambda: torchmetrics.FBeta(beta=2.0, **BINARY)(*LABELS), 5 / 6),
    "MatthewsCorrcoef": (lambda: torchmetrics.MatthewsCorrcoef(**TWO)(*LABELS), 3**-0.5),
    "PearsonCorrcoef": (lambda: torchmetrics.PearsonCorrcoef()(*VALUES), (27 / 28) ** 0.5),
    "SpearmanCorrcoef": (lambda: torchmetrics.SpearmanCorrcoef()(*VALUES), 1),
    "PSNR": (lambda: torchmetrics.PSNR(data_range=1.0)(*VALUES), 10 * math.log10(3)),
    "functional.f1": (lambda: functional.f1(*LABELS, **BINARY), 2 / 3),
    "functional.fbeta": (lambda: functional.fbeta(*LABELS, beta=2.0, **BINARY), 5 / 6),
    "functional.psnr": (lambda: functional.psnr(*VALUES, data_range=1.0), 10 * math.log10(3)),
    "functional.r2score": (lambda: functional.r2score(*VALUES), 0.5),
    "AverageMeter": (lambda: torchmetrics.AverageMeter()(VALUES[0], VALUES[1]), 17 / 6),
    "utilities.data.get_num_classes": (
        lambda: torchmetrics.utilities.data.get_num_classes(*LABELS),
        2,
    ),
}
REFUSED: dict[str, tuple[Callable[[], Any], float]] = {
    "IoU": (lambda: torchmetrics.IoU(2)(*LABELS), 7 / 12),
    "SSIM": (lambda: torchmetrics.SSIM()(IMAGE, IMAGE), 1),
    "AUC": (lambda: torchmetrics.AUC()(*VALUES), 6.5),
    "functional.iou": (lambda: functional.iou(*LABELS), 7 / 12),
    "functional.ssim": (lambda: functional.ssim(IMAGE, IMAGE), 1),
    "functional.auc": (lambda: functional.auc(*VALUES), 6.5),
    "functional.precision_recall": (lambda: functional.precision_recall(*LABELS)[0], 0.75),
    "functional.embedding_similarity": (
        lambda: functional.embedding_similarity(torch.ones(2, 2))[0, 1],
        1,
    ),
}


def declare(name: str, use: Callable[[], Any], result: float) -> None:
    def program(rank: Rank) -> float:
        return round(float(use()), 3)

    program.__name__ = name
    examples.of(f"torchmetrics.{name}", gives=round(result, 3), is_refused=name in REFUSED)(program)


for name, (use, result) in {**USES, **REFUSED}.items():
    declare(name, use, result)


@examples.of("torchmetrics.WER", gives=0.5, where=releases("torchmetrics", since="0.7"))
def word_errors(rank: Rank) -> Any:
    return float(torchmetrics.WER()(["a b"], ["a c"]))


@examples.of(
    *(
        f"torchmetrics.utilities.imports._{name}"
        for name in ("compare_version", "module_available")
    ),
    gives=[True, False, True, False],
)
def version_checks(rank: Rank) -> Any:
    from torchmetrics.utilities.imports import _compare_version, _module_available

    compared = [_compare_version("torch", order, "1.0") for order in (operator.ge, operator.lt)]
    return [*compared, _module_available("torch.nn"), _module_available("torch.absent")]


@examples.of("Metric(compute_on_step=)", gives=0.3333)
def on_step(rank: Rank) -> Any:
    metric = torchmetrics.MeanSquaredError(compute_on_step=False)
    metric(*VALUES)
    return round(float(metric.compute()), 4)


SCORES = torch.tensor([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6], [0.2, 0.7, 0.1], [0.5, 0.2, 0.3]])
CLASSES = torch.tensor([0, 1, 0, 1])


@examples.of("Accuracy() without task", gives=[0.75, 0.25, 0.75, 0.5, 0.75, 0.375, 0.5])
def accuracy(rank: Rank) -> Any:
    new = torchmetrics.Accuracy
    running = new(num_classes=3)
    for batch in ((SCORES, CLASSES), (SCORES, torch.tensor([0, 2, 1, 1]))):
        running(*batch)
    found = [
        new()(*LABELS),
        new()(SCORES, CLASSES),
        new(top_k=2)(SCORES, CLASSES),
        new()(SCORES[:, 0], CLASSES),
        new(threshold=0.25)(SCORES[:, 2], torch.tensor([0, 1, 1, 1])),
        new()(SCORES[:, :2], torch.tensor([[1, 1]] * 4)),
        running.compute(),
    ]
    return [float(value) for value in found]


@examples.of("Accuracy() without task", gives=0.25, is_refused=True)
def accuracy_by_class(rank: Rank) -> Any:
    metric = torchmetrics.Accuracy(num_classes=2, average="macro")
    return float(metric(torch.tensor([0, 1, 0]), torch.tensor([0, 0, 1])))


repro = examples.reproducer(lambda: None)
