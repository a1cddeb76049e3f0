"""How the commands describe a fault that no patch corrects."""

from __future__ import annotations

from trainfix.cli._terminal import RED, YELLOW, show
from trainfix.core import locate
from trainfix.core.bug import SILENT, Fault
from trainfix.core.gate import Placement
from trainfix.core.report import NOT_NEEDED, PENDING, UNVERIFIED, Entry

_PLACED = {
    Placement.INSIDE: (PENDING, "has"),
    Placement.UNSURE: (UNVERIFIED, "cannot be placed against"),
    Placement.OUTSIDE: (NOT_NEEDED, "is outside"),
}


def outline(fault: Fault) -> dict[str, object]:
    return {
        "id": fault.id,
        "summary": fault.summary,
        "symptoms": list(fault.symptoms),
        "affects": str(fault.affects),
        "advice": fault.advice,
    }


def placed_here(fault: Fault) -> Entry:
    """As a patch for it would stand to the installed versions."""
    placement = fault.affects.place(locate.versions(fault.affects.packages))
    state, words = _PLACED[placement]
    return Entry(fault.id, state, f"this Python {words} {fault.affects}")


def show_fault(fault: Fault, indent: int = 0) -> None:
    style = RED if fault.symptom == SILENT else YELLOW
    show(f"{fault.id} ({fault.symptom}, no patch)", style=style, indent=indent)
    show(f"{fault.summary}. {fault.advice}".strip(), indent=indent + 2, hang=0)
