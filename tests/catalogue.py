"""Write docs/patches.md from the patches' declarations and the sweep's results."""

import itertools

from tests.stacks.environment import ROOT
from tests.sweep import summary
from tests.sweep.results import Results
from trainfix.core.index import Index
from trainfix.core.settings import variable

PAGE = ROOT / "docs/patches.md"
HEAD = """\
# Patch catalogue

<!-- Written by `python dev.py catalogue` from the declarations and the sweep. Do not edit. -->

Under each patch, **Run on** gives what [the sweep](sweep.md) found on real releases of its library.
"0.15.0 to 0.16.2" stands for every release between the two. All runs were on a CPU.
"""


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
    facts = {
        "Affects": f"`{patch.affects}`",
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
