"""Which tests run: by default, those that need no stack but the default one."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--old-stacks", action="store_true", help="run only the tests on old stacks")
    parser.addoption("--thorough", action="store_true", help="run every test, even beyond CI's")


def pytest_collection_modifyitems(config, items):
    """Tests are left out, never skipped: a stack that cannot be built fails its tests."""
    if config.getoption("--thorough"):
        return
    old = config.getoption("--old-stacks")
    wanted = [
        item
        for item in items
        if bool(item.get_closest_marker("old_stack")) == old
        and not item.get_closest_marker("thorough")
    ]
    config.hook.pytest_deselected(items=[item for item in items if item not in set(wanted)])
    items[:] = wanted


pytest.register_assert_rewrite("tests.real.support")
