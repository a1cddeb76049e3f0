"""The states of ZeRO's ledger, and what reaches an account in each."""

import itertools
import math
from types import SimpleNamespace

import pytest

from trainfix.patches.deepspeed import _accounts, _sums
from trainfix.patches.deepspeed._ledger import Account, Event, Ledger, State


class Sum(Account):
    def __init__(self, rescues=True):
        super().__init__(None)
        self.rescues, self.terms = rescues, []

    def held(self, optimizer):
        return self.terms

    def drop_now(self, optimizer):
        self.terms.clear()

    def drop(self, optimizer, everything):
        self.terms.clear()


@pytest.fixture(autouse=True)
def sums_are_numbers(monkeypatch):
    monkeypatch.setattr(_sums, "are_finite", lambda sums: all(map(math.isfinite, sums)))


def run(calls, account=None, dtype="torch.float32"):
    """Return the ledger, and what each update stepped with. A number is a backward pass."""
    ledger, optimizer, updates = Ledger(), SimpleNamespace(dtype=dtype), []
    account = ledger.accounts["a-patch"] = account or Sum()
    for call in calls.split():
        if call == "zero":
            ledger.zero_grad(optimizer)
        elif call == "load":
            ledger.note(Event.RELOAD)
        elif call == "step":
            ledger.step_engine(optimizer)
        elif call == "update":
            ledger.step_engine(optimizer)
            updates.append(sum(account.terms))
            account.terms.clear()
            ledger.end_window(skipped=False)
        else:
            ledger.begin_pass(optimizer)
            account.terms.append(float(call.split(":")[0]))
            if not call.endswith(":raises"):
                marked = call.endswith(":marked")  # as not the last, so that no step is due
                ledger.note(Event.PASS_ENDS if marked else Event.PASS_ENDS_WITH_STEP_DUE)
    return ledger, updates


@pytest.mark.parametrize(
    "calls, state",
    [
        ("zero load step", State.EMPTY),
        ("1:raises", State.IN_BACKWARD),
        ("1", State.STEP_DUE),
        ("1:marked zero", State.SUMMING),
        ("1 zero step", State.SUMMING),
        ("1 zero zero load", State.CLEARED),
        ("1 step load zero", State.CLEARED),
        ("nan zero step zero", State.DROPPED),
        ("1 load step", State.RELOADED),
        ("nan zero update", State.EMPTY),
    ],
)
def test_each_state_is_reached(calls, state):
    assert run(calls)[0].state is state


WINDOWS = {
    "1 step 2": 3,
    "1 2": 3,
    "1 zero 2": 2,
    "1 step 2 zero 4": 4,
    "1:raises zero 2": 2,
    "1 zero step 2 zero": 3,
    "1 step zero 2": 3,
    "1:marked zero 2": 3,
    "nan step zero 2": 2,
    "nan:marked zero 2": 2,
    "1 step nan zero": 0,
    "1 load 2": 2,
}
EARLIER = ["", "zero", "1 update", "1 update zero", "1 zero update", "1 step zero 1 update"]


@pytest.mark.parametrize("earlier, window", list(itertools.product(EARLIER, WINDOWS)))
def test_a_window_has_one_result_whatever_came_before(earlier, window):
    assert run(f"{earlier} {window} update")[1][-1] == WINDOWS[window]


def test_a_loss_scale_sees_its_overflow_unless_the_step_is_replaced():
    calls = "inf step zero 2 update inf zero 2 update"
    assert run(calls, dtype="torch.float16")[1] == [math.inf, 2]


def test_an_optimizer_without_an_engine_need_not_have_a_dtype():
    ledger = run("1")[0]
    ledger.zero_grad(SimpleNamespace())  # as BF16_Optimizer
    assert ledger.state is State.CLEARED


def test_a_reload_leaves_upstreams_own_sums():
    assert run("1 load 2 update", Sum(rescues=False))[1] == [3]


def test_an_account_that_came_late_drops_nothing_until_the_next_window():
    account = Sum()
    account.blind = True
    assert run("1 zero 2 update 1 zero 2 update", account)[1] == [3, 2]


@pytest.mark.parametrize("skipped", [False, True])
def test_a_correction_is_claimed_only_by_a_step_that_is_taken(skipped):
    claims, ledger = [], Ledger()
    account = ledger.accounts["a-patch"] = Sum()
    account.correct(SimpleNamespace(trigger=lambda: claims.append(1)), "lost")
    ledger.end_window(skipped)
    ledger.end_window(skipped=False)
    assert len(claims) == (not skipped)


@pytest.mark.parametrize(
    "calls, warnings",
    [("zero 1 zero 2 update zero", 0), ("1 zero update 1 zero update", 1), ("1 step zero 2", 1)],
)
def test_an_ignored_call_warns_once(caplog, calls, warnings):
    run(calls)
    assert caplog.text.count("in spite of `zero_grad()`") == warnings


@pytest.mark.parametrize("inside_no_sync", [False, True])
def test_no_step_is_due_after_a_pass_inside_no_sync(inside_no_sync):
    engine = SimpleNamespace(inside_no_sync_ctxt=inside_no_sync)
    assert _accounts._is_step_due(engine, None) != inside_no_sync
