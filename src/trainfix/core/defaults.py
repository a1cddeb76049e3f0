"""The default set of each release of trainfix, from `patches/_defaults.py`."""

from __future__ import annotations

from trainfix.patches._defaults import DEFAULT_SINCE, RELEASES, WIDENED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from trainfix.core.declaration import Patch


def release_named(typed: str) -> str | None:
    """Takes 0.2 and v0.2.0 for 0.2.0. None if this trainfix knows no such release."""
    number = typed[1:] if typed.startswith("v") else typed
    return next((one for one in RELEASES if one in (number, f"{number}.0")), None)


def listed_releases() -> str:
    return ", ".join(RELEASES)


def default_since(patch_id: str) -> str | None:
    """None for an opt-in patch, and for a plugin's, which no release of trainfix brought."""
    return DEFAULT_SINCE.get(patch_id)


def later_release(patch_id: str, patch: Patch | None, release: str) -> str | None:
    """The release after `release` that made the patch a default for these versions, if any."""
    later = RELEASES[RELEASES.index(release) + 1 :]
    if DEFAULT_SINCE.get(patch_id) in later:
        return DEFAULT_SINCE[patch_id]
    for one in reversed(later):
        start = WIDENED.get(one, {}).get(patch_id)
        if patch is not None and start and _is_older(patch.library, start):
            return one
    return None


def _is_older(library: str, bound: str) -> bool:
    from trainfix.core import gate, locate

    build = gate.parse(locate.version(library) or "")
    return build is not None and build.release < gate.release_of(bound)
