"""The sweep's data file: what each patch's reproducer showed in each environment."""

import functools
import json
import re
from pathlib import Path

from tools.sweep.findings import EXPECTED, Finding

FILE = Path(__file__).with_name("results.json")


class Results:
    def __init__(self, path=FILE):
        self.path = path
        self.versions = {}  # by environment, of the packages that the gates name
        self.findings = {}  # by patch id and environment
        if path.exists():
            try:
                self._read(json.loads(path.read_text(encoding="utf-8")))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"{path} is not a sweep's data file: {error!r}") from error

    def add(self, patch_id, environment, versions, finding):
        self.versions.setdefault(environment, {}).update(versions)
        self.findings[patch_id, environment] = finding

    def is_settled(self, patch, environment):
        """Whether the run is recorded, with a verdict that suits the patch's gate of today."""
        finding = self.findings.get((patch.id, environment))
        versions = self.versions.get(environment, {})
        if finding is None or not versions.keys() >= set(patch.affects.packages):
            return False
        return finding.verdict in EXPECTED[patch.affects.place(versions)]

    def of(self, patch_id):
        """The environments that gave each finding, in release order."""
        groups = {}
        for environment in sorted(self.versions, key=in_release_order):
            if (patch_id, environment) in self.findings:
                groups.setdefault(self.findings[patch_id, environment], []).append(environment)
        return groups

    def save(self):
        """A line for each group, so that a diff shows what changed. Never half written."""
        names = sorted(self.versions, key=in_release_order)
        versions = [f'"{one}": {json.dumps(self.versions[one], sort_keys=True)}' for one in names]
        groups = [
            json.dumps({"patch": patch_id, **_filled(finding), "on": environments})
            for patch_id in sorted({patch_id for patch_id, _ in self.findings})
            for finding, environments in self.of(patch_id).items()
        ]
        parts = (",\n".join(versions), ",\n".join(groups))
        draft = self.path.with_name(f"{self.path.name}.draft")
        draft.write_text('{{"versions": {{\n{}\n}}, "findings": [\n{}\n]}}\n'.format(*parts))
        draft.replace(self.path)

    def _read(self, stored):
        self.versions = dict(stored["versions"])
        for group in stored["findings"]:
            finding = finding_of(*(group.get(field, "") for field in Finding._fields))
            self.findings.update({(group["patch"], one): finding for one in group["on"]})


def finding_of(verdict, unpatched, beside, detail):
    return Finding(verdict, tuple(unpatched), tuple(beside), detail)


@functools.cache
def in_release_order(text):
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _filled(finding):
    return {field: value for field, value in finding._asdict().items() if value}
