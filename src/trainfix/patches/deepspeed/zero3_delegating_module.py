from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import RaisedElsewhere, Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import REGISTER_RENAMED
from trainfix.patches.deepspeed._zero3_hooks import OLD_REGISTER, REGISTER

BACKWARD_FUNCTIONS = ("pre_bwd_fn", "post_bwd_fn")
COUNTERS = ("applied_pre_backward_ref_cnt", "ds_grads_remaining")

patch = Patch(
    "deepspeed-zero3-delegating-module",
    summary="ZeRO-3 crashes on PEFT's `modules_to_save`, and on other wrappers like it",
    symptoms=[CRASH],
    cause="ZeRO-3 builds a module's backward hooks unless `hasattr` finds some. A wrapper whose "
    "`__getattr__` asks the layer inside it is left with that layer's hooks.",
    fix="Hides each module's hooks until the whole model is registered, so that each gets its own.",
    affects=releases("deepspeed", since="0.13.2", fixed="0.19.3"),
    meets=occasional("ZeRO-3 with PEFT's modules_to_save", Trait.ZERO3),
    default_since="0.1.0",
    errors=[
        "has no attribute 'ds_grads_remaining'",
        RaisedElsewhere("must match the size of tensor b (0)"),
    ],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7203"],
    fingerprint=Fingerprint(
        OLD_REGISTER,
        REGISTER,
        digests=[
            "b1bb7ec242f7",
            "f3eb1e16b717",
            "d075b5dd22d3",
            "156165f7dd64",
            "0a038bdd88fe",
            "4e993258bd39",
        ],
    ),
)

# For each registration under way, the modules done so far and what was taken from each.
_hidden: dict[int, list[tuple[Any, dict[str, Any]]]] = {}


@patch.wrap(OLD_REGISTER, when=releases("deepspeed", fixed=REGISTER_RENAMED))
@patch.wrap(REGISTER, when=releases("deepspeed", since=REGISTER_RENAMED))
def give_each_module_its_own(
    original: Original, self: Any, module: Any, *args: Any, **kwargs: Any
) -> None:
    outermost = id(self) not in _hidden
    hidden = _hidden.setdefault(id(self), [])
    try:
        original(self, module, *args, **kwargs)
        own = vars(module)
        built_late = BACKWARD_FUNCTIONS[0] not in own
        if built_late:
            _build_now(module, *self.backward_hooks[-2:])
        hidden.append((module, {name: own.pop(name) for name in BACKWARD_FUNCTIONS if name in own}))
    finally:
        if outermost:
            del _hidden[id(self)]
            for child, functions in hidden:
                vars(child).update(functions)
    if outermost:
        for wrapper in filter(_delegates, module.modules()):
            for counter in COUNTERS:
                vars(wrapper).setdefault(counter, 0)
            notice = partial(_notice_the_bug, built_late=built_late)
            self.backward_hooks.append(wrapper.register_forward_pre_hook(notice))


def _build_now(module: Any, after_forward: Any, before_forward: Any) -> None:
    """Before 0.16.5 the two forward hooks build them at their first call."""
    module._forward_hooks[after_forward.id](module, (), ())
    module._forward_pre_hooks[before_forward.id](module, ())


def _delegates(module: Any) -> bool:
    try:
        module.__getattr__(BACKWARD_FUNCTIONS[0])  # not its own: __getattr__ does not see those
    except AttributeError:
        return False
    return True


def _notice_the_bug(wrapper: Any, inputs: tuple[Any, ...], built_late: bool) -> None:
    """Borrowed hooks do not gather the wrapper's weights, nor count its inputs' gradients."""
    passes_gradient = any(getattr(value, "requires_grad", False) for value in inputs)
    if wrapper._parameters or (passes_gradient and not built_late):
        patch.trigger()
