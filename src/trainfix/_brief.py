"""The report as a notebook or a prompt shows it: a few lines, where `print` gives the table."""

from __future__ import annotations

from trainfix.core.report import BY_IMPORTANCE, PROBLEMS, Report


class BriefReport(Report):
    def __init__(self, report: Report) -> None:
        vars(self).update(vars(report))

    def __str__(self) -> str:
        return super().__repr__()

    def __repr__(self) -> str:
        entries = list(self)
        states = [entry.state for entry in entries]
        counts = [f"{states.count(state)} {state}" for state in BY_IMPORTANCE if state in states]
        lines = [f"trainfix: {', '.join(counts)}. print() this report for every patch."]
        lines += [f"  {entry}" for entry in entries if entry.state in PROBLEMS]
        triggered = [entry.id for entry in entries if entry.triggered]
        lines += [f"  triggered: {', '.join(triggered)}"] if triggered else []
        return "\n".join(lines)
