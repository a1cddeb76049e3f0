"""Write docs/patches.md and docs/faults.md from the declarations and the sweep's results."""

import itertools

from tools.stacks.environment import ROOT
from tools.sweep import summary
from tools.sweep.results import Results
from trainfix.core.faults import known_faults
from trainfix.core.index import Index
from trainfix.core.settings import variable

PAGE = ROOT / "docs/patches.md"
HEAD = """\
# Patch catalogue

<!-- Written by `python dev.py catalogue` from the declarations and the sweep. Do not edit. -->

Under each patch, **Run on** gives what [the sweep](sweep.md) found on real releases of its library.
"0.15.0 to 0.16.2" stands for every release between the two. All runs were on a CPU.
"""
FAULTS_PAGE = ROOT / "docs/faults.md"
FAULTS_HEAD = """\
# Faults that no patch corrects

<!-- Written by `python dev.py catalogue` from each library's `_faults.py`. Do not edit. -->

`trainfix status` and `trainfix audit` warn of those that your versions have. The reproducers avoid
them, so a patch is not proved in combination with one. Faults of DeepSpeed before 0.14.1 were seen
under the `cuda` [stand-in](testing.md#stand-ins-for-hardware), from 0.4.0 on.

| fault | releases | symptom | what happens | short of an upgrade |
|---|---|---|---|---|
"""


def render_faults():
    rows = [
        f"| `{one.id}` | `{one.affects}` | {one.symptom} | {one.summary}. | {one.advice} |\n"
        for one in known_faults()
    ]
    return FAULTS_HEAD + "".join(rows)


def render():
    index, results = Index(plugins=False), Results()
    patches = [index.load(patch_id) for patch_id in index.ids]
    lines = [HEAD, "| patch | symptom | on by default |", "|---|---|---|"]
    for patch in patches:
        default = "yes" if patch.default else "no"
        lines.append(f"| [{patch.id}](#{patch.id}) | {', '.join(patch.symptoms)} | {default} |")
    for library, group in itertools.groupby(patches, key=lambda patch: patch.library):
        lines += ["", f"## {library}"]
        for patch in group:
            lines += ["", *section(patch, results)]
    return "\n".join(lines) + "\n"


def section(patch, results):
    links = [f"[{link.rpartition('github.com/')[2]}]({link})" for link in patch.links]
    untested = str(patch.affects.untested)
    facts = {
        "Affects": f"`{patch.affects}`",
        "Not tested": untested and f"`{untested}` may have the bug, and is left alone",
        "Errors": ", ".join(
            f"`` {error} ``" if "`" in error else f"`{error}`" for error in patch.errors
        ),
        "Cause": patch.cause,
        "Fix": patch.fix,
        "Changes results": patch.unpatched and f"without trainfix, {patch.unpatched}",
        "Limits": patch.limits,
        "Needs": ", ".join(f"[{need}](#{need})" for need in patch.needs),
        "Opt-in": not patch.default and f"`{variable(patch.id)}=1`",
        "Upstream": ", ".join(links),
        "Run on": "".join(f"\n  - {run}" for run in summary.lines(patch, results)),
        "Ends read from source only": ", ".join(summary.unreached_ends(patch, results)),
    }
    items = [f"- **{name}:** {text}".replace(" \n", "\n") for name, text in facts.items() if text]
    return [f"### {patch.id}", "", f"{patch.summary}.", "", *items]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
    FAULTS_PAGE.write_text(render_faults(), encoding="utf-8")
