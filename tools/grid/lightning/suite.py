"""Where Lightning's grid runs."""

from __future__ import annotations

from tools.grid.suite import Suite


def suite_of(library: str, module: str) -> Suite:
    return Suite(
        library,
        "tools.grid.lightning.cases",
        since="2.0",
        variables={"GRID_PACKAGE": module},
        # Clipping undoes its factor.
        hidden={f"{library.replace('_', '-')}-short-last-window": "clipping=True"},
    )


SUITE = suite_of("lightning", "lightning.pytorch")
