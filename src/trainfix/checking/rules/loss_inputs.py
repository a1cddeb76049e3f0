"""The loss rule's part on what a loss function is given: one activation, and a target to match."""

from __future__ import annotations

from trainfix.checking.kinds import Mistake
from trainfix.checking.records import LossTerm
from trainfix.checking.rules.rule import Rule
from trainfix.checking.rules.trace import GlobalStep

_RIGHT = {("LogSoftmax", "Linear"), ("Sigmoid", "Linear")}
_SQUASHING = ("Softmax", "Sigmoid")


def judge(global_step: GlobalStep, rule: Rule) -> None:
    for rank, step in global_step.by_rank.items():
        for term in (term for call in step.backwards for term in call.terms if term.total):
            _judge_term(term, step.number, rank, rule)


def _judge_term(term: LossTerm, step: int, rank: int, rule: Rule) -> None:
    outer, inner = [*term.activations, "", ""][:2]
    if term.broadcast_rows:
        rows = term.broadcast_rows
        rule.breaks(
            Mistake.BROADCAST_TARGET,
            f"Each of {rows} predictions is compared with all {rows} targets.",
            f"One has the shape [{rows}, 1] and the other [{rows}], so they are broadcast.",
            *(step, [rank]),
        )
    elif outer in ("LogSoftmax", "Sigmoid") and inner in _SQUASHING:
        own = "softmax" if outer == "LogSoftmax" else "sigmoid"
        rule.breaks(
            Mistake.ACTIVATED_TWICE,
            f"A {own} is applied to the output of a {inner.lower()}, on the way to the loss.",
            "cross_entropy and binary_cross_entropy_with_logits take raw logits.",
            *(step, [rank]),
            is_sure=own == inner.lower(),
        )
    elif term.labels is not None and term.is_mean and outer in ("Softmax", "Linear"):
        rule.breaks(
            Mistake.NO_LOG_SOFTMAX,
            f"nll_loss is given {'probabilities' if outer == 'Softmax' else 'raw logits'}.",
            "It takes the output of log_softmax. Use cross_entropy on the logits.",
            *(step, [rank]),
            is_sure=False,  # it may only pick a term of a loss of one's own
        )
    elif (outer, inner) in _RIGHT:
        rule.holds("the logits pass through one softmax or sigmoid")
