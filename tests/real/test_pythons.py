"""Core's tests on both ends of the Pythons, wrapts and packagings that trainfix allows."""

import pytest

from tests.real.support import on
from tools.stacks.environment import ROOT, Environment

ENDS = [
    Environment(
        "python-3.7", ("wrapt==1.12.1", "packaging==17.1", "six==1.16.0", "pyparsing==2.4.7")
    ),
    Environment("python-3.7"),
    Environment("python-3.15", ("wrapt==1.14.0", "packaging==17.1", "six==1.16.0")),
    Environment("python-3.15"),
]


@pytest.mark.parametrize("environment", [on(end) for end in ENDS])
def test_core(environment):
    done = environment.run("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/unit", cwd=ROOT)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]
