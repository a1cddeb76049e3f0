"""Which tests run: by default, those that need no stack but the default one."""

from pathlib import Path

import pytest

ON_REAL_STACKS = Path(__file__).with_name("real")
CONCERNED = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--old-stacks", action="store_true", help="run only the tests on old stacks")
    parser.addoption("--thorough", action="store_true", help="run every test, even beyond CI's")
    parser.addoption(
        "--changed",
        nargs="?",
        const="HEAD",
        metavar="COMMIT",
        help="of CI's tests on real stacks, run those that the changes since COMMIT concern",
    )


def pytest_configure(config):
    config.stash[CONCERNED] = None
    if config.getoption("--changed"):
        from tools.evidence.changed import Change  # tests/unit also runs on Python 3.7

        try:
            config.stash[CONCERNED] = Change.since(config.getoption("--changed"))
        except LookupError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture
def change(pytestconfig):
    """None without --changed."""
    return pytestconfig.stash[CONCERNED]


def pytest_collection_modifyitems(config, items):
    """Tests are left out, never skipped: a stack that cannot be built fails its tests."""
    wanted = {item for item in items if is_wanted(item, config)}
    config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
    items[:] = [item for item in items if item in wanted]


def is_wanted(item, config):
    change, is_old = config.stash[CONCERNED], bool(item.get_closest_marker("old_stack"))
    thorough = config.getoption("--thorough")
    if item.get_closest_marker("thorough") and not thorough:
        return False
    if change is None:
        return thorough or is_old == config.getoption("--old-stacks")
    if change.concerns_all or item.path in change.files:
        return True
    where = item.get_closest_marker("runs_on")
    if where:
        return change.concerns(**where.kwargs)
    return not is_old and ON_REAL_STACKS not in item.path.parents


pytest.register_assert_rewrite("tests.real.support")
