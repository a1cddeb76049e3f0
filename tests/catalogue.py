"""Write docs/patches.md from the patches' declarations and their proofs."""

import itertools

from tests.proofs import proofs_of
from tests.stacks.environment import ROOT
from trainfix.core.index import Index
from trainfix.core.settings import variable

PAGE = ROOT / "docs/patches.md"
HEAD = """\
# Patch catalogue

<!-- Written by `python dev.py catalogue` from the declarations and proofs. Do not edit. -->

Under each patch, **Run on** lists the real releases on which its reproducer was run, and how it
ended without the patch. With the patch it was right on all of them; where it says *unaffected*,
nothing was wrapped. Every other release in a range is gated from reading its source. All runs were
on a CPU. [Testing](testing.md) describes the stacks, and the stand-ins for hardware.
"""


def render():
    index = Index(plugins=False)
    patches = [index.load(patch_id) for patch_id in index.ids]
    lines = [HEAD, "| patch | symptom | on by default |", "|---|---|---|"]
    for patch in patches:
        default = "yes" if patch.default else "no"
        lines.append(f"| [{patch.id}](#{patch.id}) | {', '.join(patch.symptoms)} | {default} |")
    for library, group in itertools.groupby(patches, key=lambda patch: patch.library):
        lines += ["", f"## {library}"]
        for patch in group:
            lines += ["", *section(patch)]
    return "\n".join(lines) + "\n"


def section(patch):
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
        "Run on": "".join(f"\n  - {run}" for run in runs(patch)),
    }
    items = [f"- **{name}:** {text}".replace(" \n", "\n") for name, text in facts.items() if text]
    return [f"### {patch.id}", "", f"{patch.summary}.", "", *items]


def runs(patch):
    for proof in proofs_of(patch.id):
        environment = proof.environment
        stack = f"the {environment.stack} stack"
        where = f"{', '.join(environment.pins)} on {stack}" if environment.pins else stack
        where += f", with the `{environment.standin}` stand-in" if environment.standin else ""
        yield f"{where}: {', '.join(proof.unpatched) or '*unaffected*'}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
