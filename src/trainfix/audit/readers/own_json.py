"""Read trainfix's own JSON: that of `status`, of a run's report, or of `audit`."""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from trainfix.audit import requirement
from trainfix.audit.pin import Gap, Item, Pin, package_key
from trainfix.core.libraries import known_libraries


def read(document: Mapping[str, Any], file: str) -> Iterator[Item]:
    if "unpinned" not in document:
        yield from read_versions(document["versions"], file)
        stated = set(map(package_key, document["versions"]))
        left_out = [name for name in known_libraries() if package_key(name) not in stated]
        if left_out:  # an older trainfix covered fewer
            yield Gap(file, file, f"it does not say whether these are there: {', '.join(left_out)}")
        return
    entries = [
        entry for key in ("findings", "faults", "not_tested") for entry in document.get(key, [])
    ]
    pins = [*(pin for entry in entries for pin in entry["pins"]), *document["unpinned"]]
    for text in dict.fromkeys(pin["requirement"] for pin in pins):
        is_constraint = text.startswith("-c ")
        spelled, _, marker = text[3 * is_constraint :].partition("; ")
        spelled, _, source = spelled.partition(" from ")
        pin = requirement.parse(spelled, file)
        yield pin._replace(marker=marker, source=source, constraint=is_constraint)
    yield Gap(file, file, "an audit's report holds only the pins that had findings")


def read_versions(versions: Mapping[str, str | None], where: str) -> Iterator[Pin]:
    """None is a package that is absent, and "" one whose version is unknown."""
    for name, version in versions.items():
        yield Pin(name, f"=={version.strip()}" if version else "", where, absent=version is None)
