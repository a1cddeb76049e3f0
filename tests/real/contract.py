"""Run in a stack: put patches through the orders of import, apply, reload and revert.

Usage: contract.py ID...

Imports are slow, so the patches share one, unless they act on it. An import that comes before any
`apply()` is what the proofs run.
"""

import importlib
import operator
import os
import sys
import traceback
import types

import trainfix
from trainfix.core import locate
from trainfix.core.hooks import AroundImport, Wrap
from trainfix.core.index import Index


def is_there(hook):
    return not hook.optional or locate.spec(hook.module) is not None


def hooks_of(patches, kind=object):
    hooks = (hook for patch in patches for hook in patch.hooks if is_there(hook))
    return [hook for hook in hooks if hook.fits_versions() and isinstance(hook, kind)]


def targets(wraps):
    found = (operator.attrgetter(hook.path)(sys.modules[hook.module]) for hook in wraps)
    return [getattr(function, "__func__", function) for function in found]


def is_ours(function):
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename.endswith("sites.py")


def check_state(patches, state):
    report = trainfix.status()
    assert not [report[patch.id] for patch in patches if report[patch.id].state != state]


def check_applied(patches):
    check_state(patches, "applied")
    wraps = hooks_of(patches, Wrap)
    for hook, target in zip(wraps, targets(wraps)):
        assert is_ours(target), f"{hook.target} is not wrapped"
        assert not is_ours(target.__wrapped__), f"{hook.target} is wrapped twice"


def check_revert(patches, originals):
    trainfix.revert()
    check_state(patches, "off")
    assert targets(hooks_of(patches, Wrap)) == originals


def apply_then_import(patches):
    ids, libraries = [patch.id for patch in patches], [patch.library for patch in patches]
    trainfix.apply(*ids)
    check_state(patches, "pending")
    assert sys.modules.keys().isdisjoint(libraries), "apply() imported the library"
    for module in (*libraries, *(hook.module for hook in hooks_of(patches))):
        importlib.import_module(module)
    check_applied(patches)
    trainfix.apply(*ids)
    check_applied(patches)
    check_revert(patches, [target.__wrapped__ for target in targets(hooks_of(patches, Wrap))])


def apply_after_import_and_reload(patches):
    (patch,), wraps = patches, hooks_of(patches, Wrap)
    originals = targets(wraps)
    user = sys.modules["user"] = types.ModuleType("user")
    vars(user).update(
        {hook.target: original for hook, original in zip(wraps, originals) if "." not in hook.path}
    )
    for _ in range(2):
        trainfix.apply(patch.id)
        check_applied(patches)
        assert all(is_ours(alias) for name, alias in vars(user).items() if ":" in name)
        check_revert(patches, originals)
        assert not any(map(is_ours, vars(user).values()))
    trainfix.apply(patch.id)
    # torch's top level and its autograd cannot be reloaded. Optional modules may register kernels.
    modules = {hook.module for hook in wraps if "." in hook.module and not hook.optional}
    for module in modules - {"torch.autograd"}:
        importlib.reload(sys.modules[module])
        check_applied(patches)


def every_order(patches):
    apply_then_import(patches)
    passed = [passes_in_fork(apply_after_import_and_reload, [patch]) for patch in patches]
    assert all(passed)


def passes_in_fork(order, patches):
    pid = os.fork()
    if pid == 0:
        try:
            order(patches)
        except BaseException:
            traceback.print_exc()
            print("in", order.__name__, *(patch.id for patch in patches), file=sys.stderr)
            os._exit(1)
        os._exit(0)
    return os.waitpid(pid, 0)[1] == 0


PATCHES = [Index().load(patch_id) for patch_id in sys.argv[1:]]
# Without a patch that acts at import, there is no import to come after.
AT_IMPORT = [patch for patch in PATCHES if hooks_of([patch], AroundImport)]
OTHERS = [patch for patch in PATCHES if patch not in AT_IMPORT]
PASSED = [passes_in_fork(apply_then_import, [patch]) for patch in AT_IMPORT]
sys.exit(not all([*PASSED, not OTHERS or passes_in_fork(every_order, OTHERS)]))
