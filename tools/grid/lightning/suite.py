"""Where Lightning's grid runs, and what it lets pass."""

from __future__ import annotations

from tools.grid.suite import Exemption, Suite

EXEMPTIONS = [
    Exemption("lightning-short-last-window", "last_window=short"),
    Exemption("lightning-resume-random-state", "order=global"),
    Exemption("lightning-resume-plateau-epoch", "scheduler=plateau"),
]


def suite_of(library: str, module: str) -> Suite:
    return Suite(
        library,
        "tools.grid.lightning.cases",
        since="2.0",
        exemptions=EXEMPTIONS,
        variables={"GRID_PACKAGE": module},
    )


SUITE = suite_of("lightning", "lightning.pytorch")
