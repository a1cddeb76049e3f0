"""The gradient rule's part on a loop's own calls: where it clears, and where it clips."""

from __future__ import annotations

from typing import Callable

from trainfix.checking.records import Step
from trainfix.checking.rules.job import Job, Rule, habitual, is_finite, norm


def _is_cleared(step: Step) -> bool:
    delivered = [one.delivered for one in step.shares]
    had_some = any(any(one or ()) for one in delivered) and is_finite(*delivered)
    return had_some and not any(any(one.gradient or ()) for one in step.shares)


def _throws_away(step: Step) -> bool:
    """Gradient surgery clears between its losses too, but then sets gradients of its own."""
    pairs = [(one.gradient, one.delivered) for one in step.shares if one.gradient and one.delivered]
    got, left = ([value for pair in pairs for value in pair[side]] for side in (0, 1))
    is_untouched = sum(a * b for a, b in zip(got, left)) > 0.9999 * norm(got) * norm(left)
    return step.thrown_away > 0 and is_untouched


_HABITS: dict[str, tuple[Callable[[Step], bool], str, str]] = {
    "cleared": (
        _is_cleared,
        "The optimizer steps on no gradient at all.",
        "zero_grad() is called between backward() and step().",
    ),
    "thrown-away": (
        _throws_away,
        "Each step trains on its last micro-batch alone, and loses the {step.thrown_away} before.",
        "zero_grad() is called before every micro-batch, not once a step.",
    ),
    "clipped-scaled": (
        lambda step: step.clipping == "scaled" and not step.is_engine,
        "Gradients are clipped while the loss scale is still on them, which makes the limit "
        "{step.scale:g} times too small.",
        "scaler.unscale_(optimizer) is missing before clip_grad_norm_().",
    ),
    "clipped-early": (
        lambda step: step.clipping == "early" and not step.is_engine,
        "Clipping has no effect: it finds no gradient.",
        "clip_grad_norm_() is called before backward(), or after zero_grad().",
    ),
}


def judge(job: Job, rule: Rule) -> None:
    for team in job.teams():
        for kind, (shows, what, cause) in _HABITS.items():
            found = [one for one in team if any(map(shows, one.steps.values()))]
            for one in habitual(found, team) if len(team) > 1 else ():
                ranks = [rank for rank, step in one.steps.items() if shows(step)]
                rule.breaks(kind, what.format(step=one.steps[ranks[0]]), cause, one.number, ranks)
        for one in team:
            for rank, step in one.steps.items():
                stale = [weight.name for weight in step.weights if weight.is_stale]
                if stale:
                    rule.breaks(
                        "stale",
                        "Each step also applies the whole gradient of the step before.",
                        "zero_grad() is never called for these weights.",
                        *(one.number, [rank], stale),
                    )
