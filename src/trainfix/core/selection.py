"""Which patches are selected: what the code asked for, overruled by the variables."""

from __future__ import annotations

from trainfix.core.settings import DEFAULTS, DISABLE, Settings, variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import AbstractSet, Sequence

    from trainfix.core.declaration import Patch
    from trainfix.core.index import Index


class Selection:
    """Never changed once made, so a report can keep the one that it was made under."""

    def __init__(
        self,
        index: Index,
        settings: Settings | None = None,
        defaults: bool = False,
        named: AbstractSet[str] = frozenset(),
        skipped: AbstractSet[str] = frozenset(),
        reverted: AbstractSet[str] = frozenset(),
        release: str | None = None,
    ) -> None:
        self._index = index
        self.settings = settings = settings or Settings({}, ())
        self._defaults_asked, self._release_asked = defaults, release
        self.release = settings.release or release  # whose defaults, if not today's
        self._named, self._skipped, self._reverted = named, skipped, reverted
        self._defaults = defaults if settings.defaults is None else settings.defaults
        asked = {*named, *settings.patches}
        self._explicit = index.with_needs(
            patch_id for patch_id in asked if not self._veto(patch_id)
        )

    def after_apply(
        self, settings: Settings, ids: Sequence[str], skip: Sequence[str], release: str | None
    ) -> Selection:
        """Calls add up, and the latest word on a patch stands."""
        named = (self._named | {*ids}) - {*skip}
        if release or not ids:
            return Selection(self._index, settings, True, named, {*skip}, release=release)
        asked = self._index.with_needs(ids)
        skipped = (self._skipped - asked) | {*skip}
        reverted = self._reverted - asked
        defaults, release = self._defaults_asked, self._release_asked
        return Selection(self._index, settings, defaults, named, skipped, reverted, release)

    def after_revert(self, ids: Sequence[str]) -> Selection:
        if not ids:
            return Selection(self._index)
        gone = {
            patch_id for patch_id in self._index.ids if self._index.with_needs([patch_id]) & {*ids}
        }
        named, reverted = self._named - gone, self._reverted | gone
        defaults, release, skipped = self._defaults_asked, self._release_asked, self._skipped
        return Selection(self._index, self.settings, defaults, named, skipped, reverted, release)

    def libraries(self) -> set[str]:
        """The libraries that may have a selected patch."""
        if self.settings.disabled:
            return set()
        ids = self._index.libraries if self._defaults else self._explicit
        return {self._index.libraries[patch_id] for patch_id in ids}

    def why_off(self, patch_id: str, patch: Patch | None) -> str | None:
        """None if selected. `patch` is None when its file cannot be loaded."""
        veto = self._veto(patch_id)
        if veto or patch_id in self._explicit:
            return veto
        if patch is not None and not patch.default:
            return f"opt-in: set {variable(patch_id)}=1, or name it in apply()"
        if self._defaults:
            return self._why_too_new(patch, self.release) if patch and self.release else None
        return f"{DEFAULTS}=0" if self.settings.defaults is False else "not selected"

    def is_named(self, patch_id: str) -> bool:
        return patch_id in self._explicit and not self._veto(patch_id)

    def lets_stand_by(self, patch: Patch) -> bool:
        """Whether a patch that is off is installed, to see its bug or to follow a checkpoint."""
        from trainfix.core.footing import PLACING

        if not self._defaults or self.settings.disabled or patch.id in self._reverted:
            return False
        can_stand_by = patch.watches or patch.footing is not None
        return patch.footing in PLACING if self._veto(patch.id) else can_stand_by

    def predates(self, patch: Patch, need: Patch) -> bool:
        """Whether the pinned release had the patch on by default, and without this need."""
        if not self.release or self._veto(need.id) or need.id in self._explicit:
            return False
        return bool(patch.default_since and self._why_too_new(need, self.release))

    def _why_too_new(self, patch: Patch, release: str) -> str | None:
        from trainfix.core.defaults import came_after

        if not came_after(patch.default_since, release):
            return None
        pin = f"{DEFAULTS}={release}" if self.settings.release else f"defaults={release!r}"
        return f"{pin}, but a default since {patch.default_since}"

    def _veto(self, patch_id: str) -> str | None:
        if self.settings.disabled:
            return f"{DISABLE}=1"
        if patch_id in self._reverted:
            return "reverted"
        if patch_id in self.settings.patches:
            return None if self.settings.patches[patch_id] else f"{variable(patch_id)}=0"
        return "skipped in apply()" if patch_id in self._skipped else None
