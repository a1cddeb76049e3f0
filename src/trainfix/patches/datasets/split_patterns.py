from __future__ import annotations

import re
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

SEPARATORS = "[-._ 0-9"  # how the patterns of datasets mark the ends of a split's name
WILDCARDS = {"/**/": "/(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

patch = Patch(
    "datasets-split-patterns",
    summary="`load_dataset` cannot look for a dataset's splits, beside a newer fsspec",
    symptoms=[CRASH],
    cause="datasets finds the files of each split by patterns with `**` inside a name. fsspec "
    "refuses those from 2023.12 on.",
    fix="Matches those patterns as fsspec used to.",
    affects=releases("datasets", fixed="2.18") & releases("fsspec", since="2023.12"),
    meets=common("load_dataset of a folder or a repository"),
    needs=["datasets-local-file-system"],
    default_since="0.7.0",
    fingerprint=Fingerprint(
        "datasets.data_files", digests=["77c0225200e8", "acb05cb537fb", "ae662b1d9615"]
    ),
    errors=["Invalid pattern: '**' can only be an entire path component"],
    limits="In a pattern of your own, write `**/*.json` for `**.json`.",
)


@patch.wrap("fsspec.utils:glob_translate")
def match_as_before(original: Original, pat: str) -> Any:
    try:
        return original(pat)
    except ValueError:
        if SEPARATORS not in pat:
            raise
    patch.trigger()
    parts = re.findall(r"/\*\*/|\*\*|\[[^]]+\]|.", pat, re.DOTALL)
    return f"(?s:{''.join(map(_as_regex, parts))})\\Z"


def _as_regex(part: str) -> str:
    is_set = part.startswith("[") and len(part) > 1
    return part if is_set else WILDCARDS.get(part) or re.escape(part)
