"""Shared by the tests that run on real stacks."""

import pytest

from tools.evidence.code import INDEX
from tools.stacks.declaration import DEFAULT
from trainfix.repros.kit import runner
from trainfix.repros.kit.judge import Effect, effects

__all__ = ["INDEX", "all_right", "assert_passes", "assert_unchanged", "on", "reproduce", "story"]


def on(environment, *values, ci=True, id=None, patches=None):
    """A pytest parameter, marked with what it needs. `patches`: the only ones that it tests."""
    marks = [pytest.mark.runs_on(environment=environment, patches=patches)]
    marks += [pytest.mark.old_stack] if environment.stack != DEFAULT or environment.pins else []
    marks += [] if ci else [pytest.mark.thorough]
    return pytest.param(*(values or [environment]), marks=marks, id=id or str(environment))


def reproduce(environment, module, patches=(), **options):
    python, env = environment.python, environment.variables()
    return runner.run(module, patches, python=python, env=env, **options)


def story(run):
    """What to show when an assertion about a run fails."""
    lines = [f"{outcome.case}: {outcome.verdict} {outcome.detail}" for outcome in run]
    failed = [outcome.output[-3000:] for outcome in run if outcome.verdict != "right"]
    return "\n".join(lines + failed[:1])


def all_right(run):
    assert {outcome.verdict for outcome in run} == {"right"}, story(run)


def assert_unchanged(unpatched, patched):
    """Each patched case was right without trainfix too, has the same bits, and claims no cure."""
    found = {outcome.case: effect for effect, outcome in effects(unpatched, patched)}
    assert set(found.values()) == {Effect.UNCHANGED}, f"{found}\n{story([*unpatched, *patched])}"


def assert_passes(remarks):
    failed = [remark for remark in remarks if remark.fails]
    kinds = [remark.kind for remark in failed]
    assert not failed, f"{kinds}\n{story([remark.outcome for remark in failed])}"
