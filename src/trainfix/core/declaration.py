"""What a patch file declares."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Callable, Iterator, Sequence, TypeVar

from trainfix.core import data_workers, notices
from trainfix.core import footing as footings
from trainfix.core.bug import CRASH, HANG, SILENT, Bug, Traceback
from trainfix.core.conditions import Conditions
from trainfix.core.finding_kinds import FindingKind
from trainfix.core.fingerprint import Fingerprint
from trainfix.core.gate import Gate, releases
from trainfix.core.hooks import Add, AroundImport, Hook, OnInstall, Wrap

__all__ = ["CRASH", "HANG", "SILENT", "Fingerprint", "Original", "Patch", "releases"]

Original = Callable[..., Any]
_Fix = TypeVar("_Fix", bound=Callable[..., Any])
_Steps = TypeVar("_Steps", bound=Callable[..., Iterator[None]])


class Patch(Bug):
    """One bug and its fix. `Bug` describes the fields that are not listed here.

    default_since: the release of trainfix that made it a default. A plugin's patch has none.
    unpatched: for a patch that changes results, what a run without it does. It completes the
        sentence "Without trainfix, ...", which is logged when the patch first triggers.
    footing: what a run that is under way stands on, and the patch changes: one of `core.footing`'s
        ORDER, STEPS, LAYOUT and UPDATES. A resume then has the patch on if its checkpoint had.
    watches: for an opt-in patch, that it can see a run meet its bug while it is off.
        With either, it is installed while it is off too, and acts only if `corrects` or `is_on`.
    limits: what stays wrong with the patch on, and what to do about it.
    fingerprint, probe: evidence for builds that the gate cannot place. The probe runs once the
        library is imported and says whether the bug is there.
    reproducer: for another package's patch, the module that `trainfix verify` runs.
    """

    def __init__(
        self,
        id: str,
        *,
        summary: str,
        symptoms: Sequence[str],
        cause: str,
        fix: str,
        affects: Gate,
        meets: Conditions | None = None,
        shows_as: Sequence[FindingKind] = (),
        errors: Sequence[str] = (),
        traceback: Traceback | None = None,
        links: Sequence[str] = (),
        needs: Sequence[str] = (),
        default: bool = True,
        default_since: str | None = None,
        unpatched: str | None = None,
        footing: str | None = None,
        watches: bool = False,
        limits: str | None = None,
        fingerprint: Fingerprint | None = None,
        probe: Callable[[], bool] | None = None,
        reproducer: str | None = None,
    ) -> None:
        super().__init__(
            id,
            summary=summary,
            symptoms=symptoms,
            affects=affects,
            meets=meets,
            shows_as=shows_as,
            errors=errors,
            traceback=traceback,
            links=links,
        )
        if SILENT in symptoms and not unpatched:
            raise ValueError(f"{id}: a fix for a silent bug changes results, so give `unpatched`")
        if footing is not None and footing not in footings.FOOTINGS:
            raise ValueError(f"{id}: footing is one of {footings.FOOTINGS}, not {footing!r}")
        self.cause, self.fix, self.unpatched, self.limits = cause, fix, unpatched, limits
        self.needs, self.default, self.default_since = tuple(needs), default, default_since
        self.fingerprint, self.probe, self.reproducer = fingerprint, probe, reproducer
        self.hooks: list[Hook] = []
        self._asked: list[Gate] = []
        self.footing, self.watches, self.choice = footing, watches, footings.Choice()
        self.triggered = self.corrected = False
        self.bypassed: str | None = None  # how the run got round its hooks, if it did
        self._largest = 0.0
        data_workers.declared.append(self)

    @property
    def inner_gates(self) -> list[Gate]:
        """Those on whose two sides the fix acts differently."""
        return [*(hook.when for hook in self.hooks if hook.when), *self._asked]

    @property
    def changes_results(self) -> bool:
        return self.unpatched is not None

    def trigger(
        self, *, changed_result: bool = True, by: float | None = None, of: str = "the update"
    ) -> None:
        """Record that the run has met the bug. Pass False where it would only have crashed.

        by, of: the size of the correction, where that is known for free: 0.3 of "the rows".
        """
        self.triggered = True
        size = math.inf if by is None else abs(by)
        if changed_result and self.unpatched and (size > self._largest or not self.corrected):
            self.corrected, self._largest = True, size
            notices.corrected(self, by, of)

    def is_on(self, owner: object = None) -> bool:
        """Whether it may act. owner: the engine, optimizer or loader, if a resume came after it."""
        return footings.is_on(self, owner)

    def corrects(
        self, owner: object = None, *, by: float | None = None, of: str = "the update"
    ) -> bool:
        """The run has met the bug: trigger if the patch is on, and else say why it is not."""
        is_on = self.is_on(owner)
        if is_on != (self.choice.why_off is None):
            notices.kept(self, is_on)
        elif not is_on:
            notices.met(self)
        if is_on:
            self.trigger(by=by, of=of)
        return is_on

    def asks(self, *gates: Gate) -> None:
        """Name the gates whose `covers_installed()` the fix calls as it runs."""
        self._asked += gates

    def wrap(
        self,
        target: str,
        *,
        when: Gate | None = None,
        optional: bool = False,
        outside: Sequence[str] = (),
        inside: Sequence[str] = (),
    ) -> Callable[[_Fix], _Fix]:
        """Send calls of "module:Class.method" or "module:function" to `fix(original, ...)`.

        when: only on these releases. optional: the patch does not wait for this module.
        outside, inside: ids of other patches on this target. The outer fix is called first, and
            its `original` leads to the inner one. Where no order is stated, a later id is outside.
        """

        def register(fix: _Fix) -> _Fix:
            self.hooks.append(Wrap(target, when, optional, fix, self.id, outside, inside))
            return fix

        return register

    def add(
        self, target: str, value: object, *, when: Gate | None = None, optional: bool = False
    ) -> None:
        """Give a class or module an attribute that it lacks."""
        self.hooks.append(Add(target, when, optional, value))

    def setup(
        self, module: str, *, when: Gate | None = None, optional: bool = False
    ) -> Callable[[_Steps], _Steps]:
        """Run `steps(module)` up to its yield on install, and the rest on revert."""

        def register(steps: _Steps) -> _Steps:
            self.hooks.append(OnInstall(module, when, optional, contextlib.contextmanager(steps)))
            return steps

        return register

    def around_import(
        self, module: str, *, when: Gate | None = None, optional: bool = False
    ) -> Callable[[_Steps], _Steps]:
        """Run `steps()` up to its yield before the module's body, and the rest after it."""

        def register(steps: _Steps) -> _Steps:
            self.hooks.append(
                AroundImport(module, when, optional, contextlib.contextmanager(steps))
            )
            return steps

        return register
