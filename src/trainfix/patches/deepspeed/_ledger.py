"""Where a ZeRO optimizer's accumulation window stands, and so what a `zero_grad()` means there.

docs/zero-gradients.md describes the states. `_accounts.py` reports the loop's calls to a ledger.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, Callable, Iterable

from trainfix.core.declaration import Patch
from trainfix.core.errors import warn
from trainfix.patches.deepspeed import _sums
from trainfix.patches.deepspeed._zero import at_boundary

DISCARDS = (
    "`zero_grad()` drops the gradients so far only if you call it in the place of `engine.step()`, "
    "or if they are not finite outside fp16. Call it on every rank, on the engine, an optimizer or "
    "the whole model, and outside `torch.compile`."
)


class State(Enum):
    EMPTY = auto()  # no backward pass since the optimizer's last step
    IN_BACKWARD = auto()
    STEP_DUE = auto()  # a pass has ended, and the loop is due to call `engine.step()`
    SUMMING = auto()  # between two micro-batches
    CLEARED = auto()  # `zero_grad()` came while a step was due; the next call shows what it meant
    DROPPED = auto()  # the sum is thrown away, and the next pass starts a new one
    RELOADED = auto()  # a checkpoint has replaced the weights that the sum was for


class Event(Enum):
    PASS_BEGINS = auto()
    PASS_ENDS = auto()
    PASS_ENDS_WITH_STEP_DUE = auto()
    ZERO_GRAD = auto()
    ZERO_GRAD_OF_A_NAN = auto()  # of a sum that is not finite, and that no loss scale has to see
    ENGINE_STEP = auto()
    RELOAD = auto()
    EMPTIED = auto()  # by the optimizer's step or end, or a `zero_grad()` that DeepSpeed honours


# An event leads from any state to the same one, or only from the states that it lists.
_TRANSITIONS: dict[Event, State | dict[State, State]] = {
    Event.PASS_BEGINS: State.IN_BACKWARD,
    Event.PASS_ENDS: State.SUMMING,
    Event.PASS_ENDS_WITH_STEP_DUE: State.STEP_DUE,
    Event.ZERO_GRAD: {
        State.IN_BACKWARD: State.CLEARED,  # the pass has raised an error
        State.STEP_DUE: State.CLEARED,
        State.RELOADED: State.CLEARED,
    },
    Event.ZERO_GRAD_OF_A_NAN: State.DROPPED,
    Event.ENGINE_STEP: dict.fromkeys(
        (State.IN_BACKWARD, State.STEP_DUE, State.CLEARED), State.SUMMING
    ),
    Event.RELOAD: dict.fromkeys((State.IN_BACKWARD, State.STEP_DUE, State.SUMMING), State.RELOADED),
    Event.EMPTIED: State.EMPTY,
}


class Account:
    """What one patch holds of a window's gradients. It must not refer to the optimizer."""

    rescues = True  # it holds what upstream would lose, and not upstream's own sums

    def __init__(self, optimizer: Any) -> None:
        self.blind = self.has_begun(optimizer)  # the patch missed the start of this window
        self.settled = False  # nothing has changed since the window's gradients were completed
        self.set_by_hand: set[int] = set()  # parameters, by id()
        self.corrections: dict[tuple[str, int], Patch] = {}

    def has_begun(self, optimizer: Any) -> bool:
        return False

    def held(self, optimizer: Any) -> Iterable[Any]:
        """The tensors in which a `zero_grad()` looks for a NaN."""
        return ()

    def drop_now(self, optimizer: Any) -> None:
        """Drop what it holds, as far as a step may follow with no further pass."""

    def drop(self, optimizer: Any, everything: bool) -> None:
        """Before a pass, drop `everything`, or only what upstream would lose."""
        raise NotImplementedError

    def begin_pass(self) -> None:
        self.settled = False

    def note_emptied(self) -> None:
        """DeepSpeed has dropped the sum by itself."""

    def end_window(self) -> None:
        self.blind = self.settled = False
        self.set_by_hand.clear()
        self.corrections.clear()

    def correct(self, patch: Patch, fault: str, param: object = None) -> None:
        """`patch` triggers if this gradient is read or stepped with."""
        self.corrections[fault, id(param)] = patch

    def retract(self, fault: str, param: object = None) -> None:
        self.corrections.pop((fault, id(param)), None)


class Ledger:
    """One optimizer's state, and the patches' accounts. It must not refer to the optimizer."""

    def __init__(self) -> None:
        self.state = State.EMPTY
        self.accounts: dict[str, Account] = {}  # by patch id
        self.engine: Callable[[], Any] = lambda: None
        self.in_deepspeed = False  # whose own calls of zero_grad() drop nothing
        self._has_warned = False

    def note(self, event: Event) -> None:
        leads_to = _TRANSITIONS[event]
        self.state = (
            leads_to.get(self.state, self.state) if isinstance(leads_to, dict) else leads_to
        )

    def begin_pass(self, optimizer: Any, midway: bool = False) -> None:
        """midway: it was seen late, and upstream's sums may hold a part of it already."""
        before = self.state
        if before is State.IN_BACKWARD:
            return
        self.note(Event.PASS_BEGINS)
        if before in (State.CLEARED, State.DROPPED, State.RELOADED):
            everything = before is not State.RELOADED
            for account in self._open_accounts():
                if account.rescues or (everything and not midway):
                    account.drop(optimizer, everything)
        for account in self.accounts.values():
            account.begin_pass()

    def zero_grad(self, optimizer: Any, honoured: bool = False) -> None:
        """honoured: DeepSpeed drops the sum at this call."""
        accounts = self._open_accounts()
        if self.state is State.EMPTY:
            return
        if honoured:
            self.note(Event.EMPTIED)
            for account in accounts:
                account.note_emptied()
        elif self._scales_the_loss(optimizer) or _sums.are_finite(
            [total for account in accounts for total in account.held(optimizer)]
        ):
            self.note(Event.ZERO_GRAD)
            if self.state is State.SUMMING:
                self._warn_of_a_kept_sum(optimizer)
        else:
            self.note(Event.ZERO_GRAD_OF_A_NAN)
            for account in accounts:
                account.drop_now(optimizer)

    def step_engine(self, optimizer: Any) -> None:
        if self.state is State.CLEARED:
            self._warn_of_a_kept_sum(optimizer)
        self.note(Event.ENGINE_STEP)

    def end_window(self, skipped: bool) -> None:
        """The optimizer has stepped, or has `skipped` its step for an overflow."""
        self.note(Event.EMPTIED)
        for account in self.accounts.values():
            for patch in () if skipped else account.corrections.values():
                patch.trigger()
            account.end_window()

    def _open_accounts(self) -> list[Account]:
        """Upstream's sums first, so that no patch claims to have dropped what is gone already."""
        outermost_first = [account for _, account in sorted(self.accounts.items(), reverse=True)]
        return sorted((a for a in outermost_first if not a.blind), key=lambda a: a.rescues)

    def _scales_the_loss(self, optimizer: Any) -> bool:
        """The step must then see an overflow, or the scale would never come down."""
        engine, dtype = self.engine(), getattr(optimizer, "dtype", None)
        is_fp16 = engine.fp16_enabled() if engine else str(dtype) == "torch.float16"
        return bool(is_fp16 or getattr(optimizer, "torch_autocast_gradscaler", None))

    def _warn_of_a_kept_sum(self, optimizer: Any) -> None:
        sums_in_grad = not getattr(optimizer, "partition_gradients", True)  # ZeRO-1, until its end
        if self._has_warned or not self.accounts or (sums_in_grad and not at_boundary(optimizer)):
            return
        self._has_warned = True
        warn(
            "ZeRO keeps this accumulation window's gradients in spite of `zero_grad()`. That is "
            "harmless if the call is routine. To drop them, call it in the place of "
            "`engine.step()`, after a backward pass that a step would follow."
        )
