"""Run in a stack: put one patch through the orders of import, apply, reload and revert.

Usage: contract.py ID
"""

import importlib
import operator
import os
import sys
import traceback
import types

import trainfix
from trainfix.core.hooks import AroundImport, Wrap
from trainfix.core.index import Index

PATCH = Index().load(sys.argv[1])
HOOKS = [hook for hook in PATCH.hooks if hook.fits_versions()]
WRAPS = [hook for hook in HOOKS if isinstance(hook, Wrap)]
AT_IMPORT = any(isinstance(hook, AroundImport) for hook in HOOKS)


def state():
    return trainfix.status()[PATCH.id].state


def import_all():
    for module in (PATCH.library, *(hook.module for hook in HOOKS)):
        importlib.import_module(module)


def target(hook):
    found = operator.attrgetter(hook.path)(sys.modules[hook.module])
    return getattr(found, "__func__", found)


def is_ours(function):
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename.endswith("sites.py")


def check_applied():
    assert state() == "applied", trainfix.status()[PATCH.id]
    for hook in WRAPS:
        assert is_ours(target(hook)), f"{hook.target} is not wrapped"
        assert not is_ours(target(hook).__wrapped__), f"{hook.target} is wrapped twice"


def check_revert(originals):
    trainfix.revert()
    assert state() == "off"
    assert [target(hook) for hook in WRAPS] == originals


def apply_then_import():
    assert trainfix.apply(PATCH.id)[PATCH.id].state == "pending"
    assert PATCH.library not in sys.modules, "apply() imported the library"
    import_all()
    check_applied()
    trainfix.apply(PATCH.id)
    check_applied()
    check_revert([target(hook).__wrapped__ for hook in WRAPS])


def import_then_apply_and_reload():
    import_all()
    trainfix.revert()
    originals = [target(hook) for hook in WRAPS]
    user = sys.modules["user"] = types.ModuleType("user")
    vars(user).update({hook.target: target(hook) for hook in WRAPS if "." not in hook.path})
    for _ in range(2):
        trainfix.apply(PATCH.id)
        check_applied()
        assert all(is_ours(alias) for name, alias in vars(user).items() if ":" in name)
        check_revert(originals)
        assert not any(map(is_ours, vars(user).values()))
    trainfix.apply(PATCH.id)
    # torch's own top level cannot be reloaded, and optional modules may register kernels.
    for module in {hook.module for hook in WRAPS if "." in hook.module and not hook.optional}:
        importlib.reload(sys.modules[module])
        check_applied()


def in_fork(order):
    pid = os.fork()
    if pid == 0:
        try:
            order()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(pid, 0)[1]


if PATCH.library != "torch":
    importlib.import_module("torch")  # once for both orders
# Without a patch that acts at import, there is no import to come after.
ORDERS = [apply_then_import] if AT_IMPORT else [apply_then_import, import_then_apply_and_reload]
sys.exit(any([in_fork(order) for order in ORDERS]))  # noqa: C419
