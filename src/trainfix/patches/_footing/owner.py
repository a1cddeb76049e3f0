"""For a state that shows by itself whether it was saved with a patch on."""

from __future__ import annotations

from trainfix.core import footing
from trainfix.core.declaration import Patch


def settle(patch: Patch, owner: object, is_on: bool, like: object) -> None:
    """Put the patch on or off for `owner`, and all others as they are for `like`."""
    noted = {**footing.note(like)["patches"], patch.id: is_on}
    footing.resume(footing.note_of(noted), owner)
