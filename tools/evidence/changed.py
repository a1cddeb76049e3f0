"""Which proofs a change can concern."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Collection, Iterable

from tools.evidence.code import INDEX, files_of
from tools.evidence.records import Record, path_of
from tools.stacks.declaration import ROOT, DataError
from tools.stacks.environment import Environment
from trainfix.core.gate import Placement

# No run of a reproducer depends on these.
HARMLESS = (
    *("*.md", "docs/*", "docs/*/*", "tests/public_names.txt", "tests/test_*.py"),
    *("tests/*/test_*.py", "src/trainfix/audit/*", "src/trainfix/audit/*/*"),
)


class Change:
    def __init__(self, files: Iterable[Path]) -> None:
        self.files = set(files)
        self.patches: set[str] = set()
        unexplained = {
            file
            for file in self.files
            if not any(file.match(f"{ROOT}/{pattern}") for pattern in HARMLESS)
        }
        for patch_id in INDEX.ids:
            record = path_of(patch_id)
            own = {*files_of(patch_id), record, record.with_name("releases.toml")}
            if own & self.files:
                self.patches.add(patch_id)
                unexplained -= own
        # Any test may depend on such a file, or on one that every proof rests on.
        self.concerns_all = bool(unexplained) or self.patches == set(INDEX.ids)
        self._records = [Record(patch_id) for patch_id in self.patches]

    @classmethod
    def since(cls, commit: str) -> Change:
        """Uncommitted and new files count too."""
        names = []
        diff = ["diff", "--name-only", "--no-renames", "-z", "--end-of-options", commit, "--"]
        for query in (diff, ["ls-files", "--others", "--exclude-standard", "-z"]):
            done = subprocess.run(["git", *query], cwd=ROOT, capture_output=True, text=True)
            if done.returncode:
                raise DataError(f"cannot tell what changed since {commit!r}: {done.stderr.strip()}")
            names += done.stdout.split("\0")
        return cls(ROOT / name for name in names if name)

    def concerns(self, environment: Environment, patches: Collection[str] | None) -> bool:
        """Whether it concerns a test of `patches`, or with None, of all that apply there."""
        if self.concerns_all:
            return True
        if patches is not None:
            return not self.patches.isdisjoint(patches)
        return any(
            record.placement(environment) is not Placement.OUTSIDE for record in self._records
        )
