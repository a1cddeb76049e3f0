"""The parts of a page that tools write, from `<!-- generated: NAME -->` to `<!-- end -->`."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.version import Version

from tools import results
from tools.evidence import rows, survey
from tools.evidence.code import INDEX
from tools.evidence.releases import releases_of
from tools.stacks.declaration import ROOT
from trainfix.core.bug import SILENT
from trainfix.core.libraries import known_libraries

BLOCK = re.compile(r"<!-- generated: (\S+) -->\n.*?<!-- end -->", re.DOTALL)


def pages() -> dict[Path, str]:
    """Each page that has a block, with every block written anew."""
    texts = {
        path: path.read_text(encoding="utf-8")
        for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    }
    return {path: BLOCK.sub(_filled, text) for path, text in texts.items() if BLOCK.search(text)}


def _filled(block: re.Match[str]) -> str:
    name = block[1]
    text = _COMPUTED[name]() if name in _COMPUTED else results.as_markdown(name)
    return f"<!-- generated: {name} -->\n{text}\n<!-- end -->"


def _coverage() -> str:
    lines = [
        "| library | releases | patches | for silent bugs | opt-in | mostly about |",
        "|---" * 6 + "|",
    ]
    patches = INDEX.loadable()
    own = {
        name: [patch for patch in patches if patch.library == name] for name in known_libraries()
    }
    for library in sorted(own, key=lambda name: -len(own[name])):
        known = releases_of(library)
        ends = (Version(known.runnable[at]).release for at in (0, -1))
        span = " to ".join(dict.fromkeys(f"{major}.{minor}" for major, minor, *_ in ends))
        counts = [
            len(own[library]),
            sum(SILENT in patch.symptoms for patch in own[library]),
            sum(not patch.default for patch in own[library]),
        ]
        link = f"[{library}](docs/patches/{library}.md)"
        lines.append(results.markdown_row(link, span, *map(str, counts), known.about))
    return "\n".join(lines)


def _headlines() -> str:
    def row(table: str, **cells: str) -> results.Row:
        return [row for row in results.load(table) if cells.items() <= row.items()][-1]

    grid = row("grid-trainer", device="simulated GPUs")
    before, after = (grid[mode].partition(" / ")[0] for mode in ("unpatched", "defaults"))
    zero = [row("real-model", release=f"deepspeed {release}") for release in ("0.18.2", "0.18.3")]
    lines = [
        f"- On transformers {grid['release']} and simulated GPUs, Trainer matches plain PyTorch in "
        f"{before} of [{grid['cases']} hard jobs](docs/grids.md#trainer). With trainfix it does in "
        f"{after}."
    ]
    lines += [
        f"- Under ZeRO-2 on {run['release']}, Trainer's [update of distilgpt2]"
        f"(docs/grids.md#a-real-model) is {run['unpatched']}. With trainfix it is "
        f"{run['defaults']}."
        for run in zero
    ]
    return "\n".join(lines)


_COMPUTED = {
    "coverage": _coverage,
    "headlines": _headlines,
    "rows": rows.counts,
    "survey-fresh": survey.hit_rate,
    "survey-kinds": survey.by_kind,
    "survey-libraries": survey.by_library,
}
