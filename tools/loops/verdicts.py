"""What the unpatched and the patched run of a loop say about trainfix."""

from __future__ import annotations

import re
from typing import Any, Mapping, NamedTuple, Sequence

from trainfix.repros.kit.outcome import CRASH, HANG, RIGHT, SILENT

REFUSAL = "refusal"  # a TrainfixError
NOT_FINITE = "is not finite"
VIOLATIONS = {
    "spoilt": "what was right is no longer",
    "other-bits": "a right result has other bits",
    "false-claim": 'a run that was right logs "corrected this run"',
    "silenced": "a crash or a hang became a wrong result",
    "new-hang": "it hangs, and did not",
    "new-crash": "a run that finished crashes, and names no cause",
}
NOTES = {
    "unchanged": "right both ways, with the same bits",
    "masked": "right both ways, with other bits: clipping hides a bug that trainfix corrects",
    "unrounded": "right both ways, with other bits: without trainfix, gradients went through fp16",
    "thrown-away": "refused, as its ranks mix up gradients; right unpatched, as it drops that step",
    "cured": "right only with trainfix",
    "refused": "failed without trainfix, which refuses it and names the cause",
    "claimed": 'wrong both ways, although trainfix logs "corrected this run"',
    "wrong": "wrong both ways",
    "other-failure": "fails both ways, with another error",
    "same-failure": "the same error, or a hang, both ways",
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
    def error(self) -> str:
        """What a crash has in common with others of its cause."""
        return re.sub(r"\d+", "N", self.detail)[:60] if self.verdict == CRASH else ""


class Trial(NamedTuple):
    unpatched: Result
    patched: Result
    explained: str = ""  # the note, where a control run accounts for other bits or a refusal

    @property
    def finding(self) -> str:
        """A key of VIOLATIONS or of NOTES."""
        before, after = self.unpatched, self.patched
        if after.verdict == HANG:
            return "same-failure" if before.verdict == HANG else "new-hang"
        if before.verdict == RIGHT:
            if after.verdict != RIGHT:
                return self.explained or "spoilt"
            if after.readings != before.readings:
                return self.explained or "other-bits"
            return "false-claim" if after.corrected else "unchanged"
        if after.verdict in (RIGHT, REFUSAL):
            return "cured" if after.verdict == RIGHT else "refused"
        if after.verdict == SILENT:
            if before.verdict != SILENT:
                return "silenced"
            if set(after.wrong) - set(before.wrong):
                return "spoilt"
            return "claimed" if after.corrected else "wrong"
        if before.verdict == SILENT:
            return "new-crash"
        return "same-failure" if after.error == before.error else "other-failure"

    @property
    def signature(self) -> tuple[str, ...]:
        """What shrinking keeps, so that it does not slip from one fault to another."""
        before, after = self.unpatched, self.patched
        not_finite = NOT_FINITE if after.detail.endswith(NOT_FINITE) else ""
        return self.finding, before.verdict, after.verdict, after.error or not_finite
