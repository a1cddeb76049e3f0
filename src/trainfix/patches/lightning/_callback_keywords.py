"""Rows for the keywords of callbacks."""

from __future__ import annotations

import functools
import os

from trainfix.patches._changes import Call, Keyword, Row
from trainfix.patches.lightning._package import Package
from trainfix.patches.lightning._rows import Value, before, misconfiguration, since


def _split_path(call: Call, path: str) -> None:
    """Those releases monitored `val_loss` unasked, so the best checkpoint would be another."""
    if call.get("monitor") is None and call.get("save_top_k") != -1:
        call.refuse()
    folder, name = (path, "") if os.path.isdir(path) else os.path.split(os.path.realpath(path))
    call.give("dirpath", folder)
    call.give("filename", name or None)


def _minimize(call: Call, auto: str) -> None:
    """Releases differed on which of these names they maximized."""
    if any(word in str(call.get("monitor")) for word in ("acc", "fmeasure")):
        call.refuse()
    call.set("mode", "min")


def rows(package: Package) -> list[Row]:
    checkpoint, stopping = (
        f"{package.trainer}.callbacks:{name}.__init__"
        for name in ("ModelCheckpoint", "EarlyStopping")
    )
    keyword = functools.partial(Keyword, of=checkpoint)
    return [
        keyword("period", harmless=[None], to="every_n_epochs"),
        keyword(
            "every_n_val_epochs", when=since(package, "1.6"), harmless=[None], to="every_n_epochs"
        ),
        keyword(
            "filepath",
            harmless=[None],
            convert=_split_path,
            advice="Write `dirpath` and `filename`, and name the metric in `monitor`.",
        ),
        keyword("prefix", harmless=[""], advice="Put it at the start of `filename`."),
        keyword(
            "enable_version_counter",
            when=before(package, "2.1"),
            harmless=[True],
            advice="It needs Lightning 2.1.",
        ),
        Value(
            "mode",
            '"auto"',
            of=[checkpoint, stopping],
            among=("auto",),
            error=(misconfiguration(package), "`mode` can be min, max"),
            convert=_minimize,
            advice='Write `mode="min"` or `mode="max"`.',
        ),
    ]
