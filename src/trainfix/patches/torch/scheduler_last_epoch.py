from __future__ import annotations

import functools
import math
import operator
import weakref
from typing import Any, Hashable, Iterable

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.patches._instance_methods import wrap_method
from trainfix.patches._overrides import override_name
from trainfix.patches.torch._library import NEWEST

HOME = "torch.optim.lr_scheduler"
# Each makes the next rate from the present one.
RECURSIVE = (
    *("ConstantLR", "CosineAnnealingLR", "ExponentialLR", "LinearLR"),
    *("MultiStepLR", "MultiplicativeLR", "PolynomialLR", "StepLR"),
)
BASE_RENAMED = Edge("2.0", "torch.optim.lr_scheduler:LRScheduler")

patch = Patch(
    "torch-scheduler-last-epoch",
    summary="A scheduler rebuilt with `last_epoch` on a restored optimizer applies one step twice",
    symptoms=[SILENT],
    cause="The constructor steps from the restored rate, which already includes that step. From "
    "2.8 only `StepLR`, `MultiStepLR` and `ConstantLR` do, on a milestone.",
    fix="Keeps the restored rate, if the schedule shows that it includes the step. If the script "
    "then takes the step back itself, the rate is put right before the optimizer uses it.",
    affects=releases("torch", since="1.4", open_through=NEWEST, untested_since="0"),
    meets=occasional("a scheduler rebuilt with last_epoch"),
    default_since="0.6.0",
    unpatched="a scheduler built with `last_epoch` applied one step twice, and the rate stayed off "
    "by that factor.",
    limits="It does not correct `SequentialLR`, a `get_lr` of your own, or a restored rate that "
    "is off the schedule; the last gets a warning. If you then set a rate that is exactly one "
    "step back, and not the optimizer's first, it is taken for your own fix. In these cases, use "
    "the scheduler's `load_state_dict`.",
    fingerprint=Fingerprint(
        *(f"{HOME}:{name}.get_lr" for name in RECURSIVE),
        digests=["2b89ecfc1625", "6c2014ac2cdf", "72e1bd714726"],
    ),
)

_loaded_rates: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
_resumes: weakref.WeakKeyDictionary[Any, weakref.ref[_Resume]] = weakref.WeakKeyDictionary()


@patch.wrap("torch.optim.optimizer:Optimizer.load_state_dict")
def note_the_rates(original: Original, self: Any, state_dict: Any) -> Any:
    result = original(self, state_dict)
    if _can_be_followed(self):
        _loaded_rates[self] = [_copy(group.get("lr")) for group in self.param_groups]
    return result


@patch.wrap(f"{HOME}:_LRScheduler.__init__", when=releases("torch", fixed=BASE_RENAMED))
@patch.wrap(f"{HOME}:LRScheduler.__init__", when=releases("torch", since=BASE_RENAMED))
def keep_the_rate(
    original: Original, self: Any, optimizer: Any, last_epoch: int = -1, *args: Any, **kwargs: Any
) -> None:
    if last_epoch == -1 or not _is_recursive(self) or not _can_be_followed(optimizer):
        original(self, optimizer, last_epoch, *args, **kwargs)
        return
    before = [_copy(group["lr"]) for group in optimizer.param_groups]
    original(self, optimizer, last_epoch, *args, **kwargs)
    resume = _resumes[optimizer]() if optimizer in _resumes else None
    if resume is None or not resume.is_as_left(before):
        resume = resume.restart(before) if resume else _Resume(optimizer, before)
    resume.add(self, before)


class _Resume:
    """The schedulers that were rebuilt on one optimizer, until it uses or saves its rates."""

    def __init__(self, optimizer: Any, restored: list[Any]) -> None:
        self.optimizer = optimizer
        self.restart(restored)
        self._undos = [wrap_method(optimizer, name, self._end) for name in ("step", "state_dict")]
        _resumes[optimizer] = weakref.ref(self)

    def restart(self, restored: list[Any]) -> _Resume:
        self.restored, self.left = restored, restored
        self.schedulers: list[tuple[Any, list[float]]] = []  # each with its constructor's factors
        self.kept: dict[int, Any] = {}
        self.is_in_doubt = False
        return self

    def is_as_left(self, rates: list[Any]) -> bool:
        return len(rates) == len(self.left) and all(map(_same, rates, self.left))

    def add(self, scheduler: Any, before: list[Any]) -> None:
        groups = self.optimizer.param_groups
        factors = [_ratio(group["lr"], rate) for group, rate in zip(groups, before)]
        self.schedulers.append((scheduler, factors))
        self.is_in_doubt = False
        for number, (group, rate) in enumerate(zip(groups, self.restored)):
            if not _same(group["lr"], rate) and self._includes_the_step(number):
                # A new object, which shows later whether the script has set the rate itself.
                self.kept[number] = _set_rate(group, rate * 1)
                for built, _ in self.schedulers:
                    built._last_lr[number] = _copy(rate)
        self.left = [_copy(group["lr"]) for group in groups]

    def _includes_the_step(self, number: int) -> bool:
        rate, stepped = self.restored[number], self.optimizer.param_groups[number]["lr"]
        loaded = _loaded_rates.get(self.optimizer, [])[number : number + 1]
        if loaded and loaded[0] is not None and _same(stepped, loaded[0]):
            return False  # the script took the step back beforehand
        due, now, later = (self._scheduled(number, offset) for offset in (-1, 0, 1))
        if _same(stepped, now):
            return False
        if _same(rate, now) or _same(rate, later):
            return True
        if not _same(rate, due) and not _same(rate, self.schedulers[0][0].base_lrs[number]):
            self.is_in_doubt = True
        return False

    def _scheduled(self, number: int, offset: int) -> float:
        """The rate that all the schedulers give together, `offset` steps from where they are."""
        shares = (
            _share(scheduler, number, scheduler.last_epoch + offset, factors[number])
            for scheduler, factors in self.schedulers
        )
        return float(self.schedulers[0][0].base_lrs[number]) * _product(shares)

    def _end(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        if self._undos:
            while self._undos:
                self._undos.pop()()
            _resumes.pop(self.optimizer, None)
            _loaded_rates.pop(self.optimizer, None)
            self._settle()
        return original(*args, **kwargs)

    def _settle(self) -> None:
        groups = self.optimizer.param_groups
        if self.is_in_doubt and self.is_as_left([group["lr"] for group in groups]):
            warn(
                f"{patch.id} cannot tell if the restored rate includes the step that the "
                "scheduler's constructor made. If the optimizer was saved after "
                "`scheduler.step()`, load its state again after the scheduler is built."
            )
        for number, group in enumerate(groups):
            if number not in self.kept:
                continue
            factor = _product(factors[number] for _, factors in self.schedulers)
            rate, restored = group["lr"], self.restored[number]
            right = [restored]
            if _same(rate, self.schedulers[-1][0]._last_lr[number]):  # it may have stepped since
                right.append(self._scheduled(number, 0))
            if any(_same(rate, expected) for expected in right):
                if rate is self.kept[number] or not _same(rate, restored):  # else the script's
                    patch.trigger(by=factor - 1, of="the learning rate")
            elif self._was_taken_back(number, factor, right):
                _set_rate(group, rate * factor)

    def _was_taken_back(self, number: int, factor: float, right: list[Any]) -> bool:
        """The first rate may lie one step back too. If it is set again, it is the same object."""
        group = self.optimizer.param_groups[number]
        first = [group.get("initial_lr"), getattr(self.optimizer, "defaults", {}).get("lr")]
        first += [scheduler.base_lrs[number] for scheduler, _ in self.schedulers]
        is_set_again = isinstance(group["lr"], float) and any(group["lr"] is rate for rate in first)
        return not is_set_again and any(_same(group["lr"] * factor, expected) for expected in right)


def _can_be_followed(optimizer: Any) -> bool:
    return isinstance(optimizer, Hashable) and hasattr(optimizer, "param_groups")


def _is_recursive(scheduler: Any) -> bool:
    owner = next((base for base in type(scheduler).__mro__ if "get_lr" in vars(base)), object)
    return owner.__module__ == HOME and owner.__name__ in RECURSIVE


def _share(scheduler: Any, group: int, epoch: int, last_factor: float) -> float:
    """Of the first rate, by this scheduler alone."""
    if hasattr(scheduler, "milestones"):  # torch 1.4's own formula misreads them
        return float(scheduler.gamma ** sum(at <= epoch for at in scheduler.milestones.elements()))
    if not hasattr(scheduler, "_get_closed_form_lr"):
        # The user's function may have side effects, so only a constant one is recognised.
        return last_factor**epoch if 0 < last_factor <= 1 else math.nan
    with override_name(vars(scheduler), "last_epoch", max(epoch, 0)):
        return _ratio(scheduler._get_closed_form_lr()[group], scheduler.base_lrs[group])


def _product(factors: Iterable[float]) -> float:
    return functools.reduce(operator.mul, factors, 1.0)


def _ratio(rate: Any, other: Any) -> float:
    return float(rate) / float(other) if float(other) else math.nan


def _same(first: Any, other: Any) -> bool:
    is_float32 = any(getattr(rate, "element_size", int)() == 4 for rate in (first, other))
    return math.isclose(float(first), float(other), rel_tol=1e-6 if is_float32 else 1e-10)


def _set_rate(group: dict[str, Any], rate: Any) -> Any:
    group["lr"] = group["lr"].copy_(rate) if hasattr(group["lr"], "copy_") else rate
    return group["lr"]


def _copy(rate: Any) -> Any:
    return rate.clone() if hasattr(rate, "clone") else rate
