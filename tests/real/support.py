"""Shared by the tests that run on real stacks."""

import pytest

from tools.stacks.declaration import DEFAULT
from trainfix.core.index import Index
from trainfix.repros.kit import runner

INDEX = Index()


def on(environment, *values, ci=True, id=None):
    """A pytest parameter, marked with the kind of stack that it needs."""
    marks = [pytest.mark.old_stack] if environment.stack != DEFAULT or environment.pins else []
    marks += [] if ci else [pytest.mark.thorough]
    return pytest.param(*(values or [environment]), marks=marks, id=id or str(environment))


def each(proofs):
    return [on(proof.environment, proof, ci=proof.ci, id=str(proof)) for proof in proofs]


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
