"""What a run prints, and the figures that it records."""

from __future__ import annotations

import shlex
from typing import Any, Mapping

from tools.loops.plan import Target
from tools.loops.search import Group, Harvest
from tools.loops.verdicts import NOTES, VIOLATIONS, Result
from trainfix.repros.kit.outcome import RIGHT


def describe(target: Target, group: Group, traces: bool) -> str:
    finding = group.trial.finding
    lines = [f"{finding}: {VIOLATIONS.get(finding) or NOTES[finding]}"]
    replay = shlex.quote(str(group.loop))
    lines.append(f"  python dev.py loops {target.environment} --replay {replay}")
    for side, result in zip(("unpatched", "patched"), (group.trial.unpatched, group.trial.patched)):
        lines.append(f"  {side:9} {_describe_run(result)}")
        if traces and result.trace:
            lines.append(result.trace)
    return "\n".join(lines)


def _describe_run(result: Result) -> str:
    quiet = [patch_id for patch_id in result.triggered if patch_id not in result.corrected]
    text = ": ".join(filter(None, [result.verdict, result.detail[:200]]))
    for label, patches in (("corrected by", result.corrected), ("triggered", quiet)):
        text += f" [{label} {', '.join(patches)}]" if patches else ""
    return text


def figures(harvest: Harvest) -> dict[str, Any]:
    pairs = harvest.pairs
    return {
        "loops": sum(pairs.values()),
        "right_unpatched": sum(count for pair, count in pairs.items() if pair.startswith(RIGHT)),
        "violations": harvest.violations,
        "unsteady": len(harvest.unsteady),
        "findings": dict(harvest.findings.most_common()),
        "verdicts": dict(pairs.most_common()),
    }


def summary(title: str, counted: Mapping[str, Any]) -> str:
    findings = ", ".join(f"{count} {name}" for name, count in counted["findings"].items())
    share = counted["right_unpatched"] / max(counted["loops"], 1)
    return (
        f"{title}: {counted['loops']} loops, {share:.0%} right unpatched, "
        f"{counted['violations']} violations ({findings})"
    )
