"""What the unpatched and the patched run of a loop say about trainfix."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

from trainfix.repros.kit.judge import Effect, effect, error_of
from trainfix.repros.kit.outcome import CRASH, SILENT, Outcome

REFUSAL = "refusal"  # a TrainfixError
NOT_FINITE = "is not finite"
VIOLATIONS = {str(effect): effect.value for effect in Effect if effect.is_harm}
NOTES = {
    **{str(effect): effect.value for effect in Effect if not effect.is_harm},
    # What looks like harm, until a control run accounts for it.
    "masked": "right both ways, with other bits: clipping hides a bug that trainfix corrects",
    "unrounded": "right both ways, with other bits: without trainfix, gradients went through fp16",
    "too-late": "corrected only from its `apply` on, and so still wrong",
    "thrown-away": "refused, as its ranks mix up gradients; right unpatched, as it drops that step",
}


class Result(NamedTuple):
    """One run of a loop."""

    verdict: str
    detail: str = ""
    readings: Mapping[str, Any] = {}  # all that each rank read, the final weights among it
    wrong: Sequence[str] = ()  # the readings that differ from plain PyTorch's
    triggered: Sequence[str] = ()
    corrected: Sequence[str] = ()  # the patches that claimed a correction
    sent_fp16: bool = False  # in a collective that sums
    trace: str = ""

    @property
    def outcome(self) -> Outcome:
        is_refusal = self.verdict == REFUSAL
        return Outcome(
            "the loop",
            CRASH if is_refusal else self.verdict,
            self.detail,
            results=[self.readings],
            corrected=self.corrected,
            is_refusal=is_refusal,
        )


class Trial(NamedTuple):
    unpatched: Result
    patched: Result
    explained: str = ""  # the note, where a control run accounts for what looks like harm

    @property
    def finding(self) -> str:
        """A key of VIOLATIONS or of NOTES."""
        before, after = self.unpatched, self.patched
        if before.verdict == after.verdict == SILENT and set(after.wrong) - set(before.wrong):
            return str(Effect.SPOILT)  # a reading that was right
        return self.explained or str(effect(before.outcome, after.outcome))

    @property
    def signature(self) -> tuple[str, ...]:
        """What shrinking keeps, so that it does not slip from one fault to another."""
        before, after = self.unpatched, self.patched
        not_finite = NOT_FINITE if after.detail.endswith(NOT_FINITE) else ""
        error = error_of(after.outcome) if after.verdict == CRASH else ""
        return self.finding, before.verdict, after.verdict, error or not_finite
