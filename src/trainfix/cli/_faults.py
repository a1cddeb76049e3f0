"""How the commands describe a fault that no patch corrects."""

from __future__ import annotations

from trainfix.cli._terminal import RED, YELLOW, show
from trainfix.core.bug import SILENT, Fault


def outline(fault: Fault) -> dict[str, object]:
    return {
        "id": fault.id,
        "summary": fault.summary,
        "symptoms": list(fault.symptoms),
        "affects": str(fault.affects),
        "advice": fault.advice,
    }


def show_fault(fault: Fault, indent: int = 0) -> None:
    style = RED if fault.symptom == SILENT else YELLOW
    show(f"{fault.id} ({fault.symptom}, no patch)", style=style, indent=indent)
    show(f"{fault.summary}. {fault.advice}".strip(), indent=indent + 2, hang=0)
