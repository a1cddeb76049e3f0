"""How a case ended, and what a whole run of a reproducer gives."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from trainfix.core.declaration import CRASH, HANG, SILENT

__all__ = [
    "CANNOT_RUN",
    "CPU",
    "CRASH",
    "CUDA",
    "FAULTS",
    "HANG",
    "RIGHT",
    "SILENT",
    "START_UP",
    "Outcome",
    "Run",
]

RIGHT, CANNOT_RUN = "right", "cannot-run"
FAULTS = (SILENT, HANG, CRASH)
CPU, CUDA = "cpu", "cuda"
START_UP = "start-up"  # the case to which a failed import is charged


class Outcome(NamedTuple):
    case: str
    verdict: str
    detail: str = ""
    healthy: bool = False
    results: Sequence[Any] = ()  # what each rank returned
    triggered: Sequence[str] = ()  # the patches that triggered on any rank
    states: Sequence[Sequence[str]] = ()  # (id, state, reason) of the named patches, at the end
    output: str = ""  # the end of what the ranks printed
    corrected: Sequence[str] = ()  # the patches that said that they had changed the result
    is_refusal: bool = False  # the crash is trainfix's own error, which names the cause
    gpu: str = ""  # the name of the GPU on which it held tensors, if it did

    @property
    def device(self) -> str:
        return CUDA if self.gpu else CPU


Run = Sequence[Outcome]
