"""The gradient rule's part on a loop's own calls: where it clears, and where it clips."""

from __future__ import annotations

from typing import Callable

from trainfix.checking.records import Step
from trainfix.checking.rules.job import Job, Rule, habitual, is_finite, norm
from trainfix.core.finding_kinds import FindingKind


def _is_cleared(step: Step) -> bool:
    delivered = [share.delivered for share in step.shares]
    had_some = any(any(gradient or ()) for gradient in delivered) and is_finite(*delivered)
    return had_some and not any(any(share.gradient or ()) for share in step.shares)


def _throws_away(step: Step) -> bool:
    """Gradient surgery clears between its losses too, but then sets gradients of its own."""
    pairs = [
        (share.gradient, share.delivered)
        for share in step.shares
        if share.gradient and share.delivered
    ]
    got, left = ([value for pair in pairs for value in pair[side]] for side in (0, 1))
    is_untouched = sum(a * b for a, b in zip(got, left)) > 0.9999 * norm(got) * norm(left)
    return step.thrown_away > 0 and is_untouched


_HABITS: dict[FindingKind, tuple[Callable[[Step], bool], str, str]] = {
    FindingKind.CLEARED: (
        _is_cleared,
        "The optimizer steps on no gradient at all.",
        "zero_grad() is called between backward() and step().",
    ),
    FindingKind.THROWN_AWAY: (
        _throws_away,
        "Each step trains on its last micro-batch alone, and loses the {step.thrown_away} before.",
        "zero_grad() is called before every micro-batch, not once a step.",
    ),
    FindingKind.CLIPPED_SCALED: (
        lambda step: step.clipping == "scaled" and not step.is_engine,
        "Gradients are clipped while the loss scale is still on them, which makes the limit "
        "{step.scale:g} times too small.",
        "scaler.unscale_(optimizer) is missing before clip_grad_norm_().",
    ),
    FindingKind.CLIPPED_EARLY: (
        lambda step: step.clipping == "early" and not step.is_engine,
        "Clipping has no effect: it finds no gradient.",
        "clip_grad_norm_() is called before backward(), or after zero_grad().",
    ),
}


def judge(job: Job, rule: Rule) -> None:
    for team in job.teams():
        for kind, (shows, what, cause) in _HABITS.items():
            found = [current for current in team if any(map(shows, current.steps.values()))]
            for current in habitual(found, team) if len(team) > 1 else ():
                ranks = [rank for rank, step in current.steps.items() if shows(step)]
                rule.breaks(
                    kind, what.format(step=current.steps[ranks[0]]), cause, current.number, ranks
                )
        for current in team:
            for rank, step in current.steps.items():
                stale = [weight.name for weight in step.weights if weight.is_stale]
                if stale:
                    rule.breaks(
                        FindingKind.STALE,
                        "Each step also applies the whole gradient of the step before.",
                        "zero_grad() is never called for these weights.",
                        *(current.number, [rank], stale),
                    )
