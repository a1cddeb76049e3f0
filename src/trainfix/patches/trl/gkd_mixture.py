from __future__ import annotations

import math
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints

LOSS = "trl.trainer.gkd_trainer:GKDTrainer.generalized_jsd_loss"
IGNORED_LABEL = -100

patch = Patch(
    "trl-gkd-mixture",
    summary="GKD's loss is not the divergence that `beta` asks for",
    symptoms=[SILENT],
    cause="It mixes the teacher's and the student's distributions with their weights swapped. The "
    "first releases mix their logarithms, which is wrong at 0.5 too.",
    fix="Computes the generalized Jensen-Shannon divergence, with the forward KL divergence at 0 "
    "and the reverse one at 1, as later releases do.",
    affects=releases("trl", since="0.11", fixed="0.16"),
    meets=rare("any GKD"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/3043"],
    footing=UPDATES,
    unpatched="the loss compared both models with the wrong mixture of them.",
    fingerprint=Fingerprint(LOSS, digests=["81d58adf9f30", "fdb70f07e8ba"]),
)
checkpoints.keep(patch)
_is_right_at_half: list[bool] = []


@patch.wrap(LOSS)
def mix_as_asked(
    original: Original,
    student_logits: Any,
    teacher_logits: Any,
    labels: Any = None,
    beta: float = 0.5,
    temperature: float = 1.0,
    reduction: str = "batchmean",
) -> Any:
    if (beta == 0.5 and _mixes_probabilities(original)) or not patch.corrects():
        return original(student_logits, teacher_logits, labels, beta, temperature, reduction)
    terms = _divergence(student_logits / temperature, teacher_logits / temperature, beta)
    if labels is not None:
        terms = terms[labels != IGNORED_LABEL]
    if reduction == "batchmean":
        return terms.sum() / terms.shape[:-1].numel()
    return getattr(terms, reduction)() if reduction in ("sum", "mean") else terms


def _divergence(student_logits: Any, teacher_logits: Any, beta: float) -> Any:
    """A term for each word of the vocabulary."""
    student, teacher = student_logits.log_softmax(-1), teacher_logits.log_softmax(-1)
    if beta in (0, 1):
        return _kl(student, teacher) if beta else _kl(teacher, student)
    mixture = (teacher + math.log(beta)).logaddexp(student + math.log1p(-beta))
    return beta * _kl(teacher, mixture) + (1 - beta) * _kl(student, mixture)


def _kl(logs: Any, other_logs: Any) -> Any:
    return logs.exp() * (logs - other_logs)


def _mixes_probabilities(loss: Original) -> bool:
    import torch

    if not _is_right_at_half:
        student, teacher = 4 * torch.eye(2, dtype=torch.float64, device="cpu")
        got = loss(student, teacher, reduction="none")
        _is_right_at_half.append(got.allclose(_divergence(student, teacher, 0.5)))
    return _is_right_at_half[0]
