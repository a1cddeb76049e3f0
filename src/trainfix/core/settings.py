"""The TRAINFIX_* environment variables, read as people type them."""

from __future__ import annotations

import os

from trainfix.core.errors import SettingsError, nearest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable, Mapping

PREFIX = "TRAINFIX_"
DEFAULTS, DISABLE, STRICT = "TRAINFIX_DEFAULTS", "TRAINFIX_DISABLE", "TRAINFIX_STRICT"
PLUGINS = "TRAINFIX_PLUGINS"
SWITCHES = (DEFAULTS, DISABLE, PLUGINS, STRICT)
LOG_LEVEL, REPORT = "TRAINFIX_LOG_LEVEL", "TRAINFIX_REPORT"
CHECK, DEFAULT_STEPS, MOST_STEPS = "TRAINFIX_CHECK", 10, 1000
VARIABLES = (*SWITCHES, CHECK, LOG_LEVEL, REPORT)  # and one a patch
FORCE = "force"
DEBUG, INFO = 10, 20
_LEVELS = {"debug": DEBUG, "info": INFO, "warning": 30, "error": 40, "critical": 50}
_LEVEL_WORDS = {**_LEVELS, "warn": 30, **{str(level): level for level in _LEVELS.values()}}
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def variable(patch_id: str) -> str:
    return PREFIX + patch_id.upper().replace("-", "_")


def asks_for_plugins(environ: Mapping[str, str]) -> bool:
    """Read before the rest, because it decides which other variables exist."""
    return _BOOLEANS.get(_cleaned(environ.get(PLUGINS, "")), False)


def steps_in(typed: str) -> int | None:
    """How many steps to check: 0 for none, and None if it cannot be read."""
    value = _cleaned(typed)
    if value.isascii() and value.isdigit() and len(value) < 10:
        return int(value) if int(value) <= MOST_STEPS else None
    return DEFAULT_STEPS * _BOOLEANS[value] if value in _BOOLEANS else None


def log_level_in(environ: Mapping[str, str]) -> int | None:
    """Read before the rest, because it decides which of their warnings show."""
    return _LEVEL_WORDS.get(_cleaned(environ.get(LOG_LEVEL, "")))


def require_release(typed: object) -> str:
    """The release that `apply(defaults=)` names."""
    from trainfix.core.defaults import listed_releases, release_named

    if not isinstance(typed, str):
        raise TypeError(f"defaults is a release of trainfix, such as '0.2.0'; got {typed!r}")
    release = release_named(_cleaned(typed))
    if release is None:
        raise SettingsError(f"defaults cannot be {typed!r}. It takes {listed_releases()}.")
    return release


def _cleaned(typed: str) -> str:
    return _unquoted(typed).lower()


def _unquoted(typed: str) -> str:
    return typed.strip(" \t\r\n'\"")


class Settings:
    """What the variables ask for. One that cannot be read is ignored and put in `problems`."""

    def __init__(self, environ: Mapping[str, str], ids: Iterable[str]) -> None:
        self.patches: dict[str, bool] = {}
        self.forced: set[str] = set()
        self.problems: list[str] = []
        self.release: str | None = None  # the one whose defaults are asked for
        self.report_folder: str | None = None
        self._switches: dict[str, bool] = {}
        names = sorted(name for name in environ if name.upper().startswith(PREFIX))
        patch_of = {variable(patch_id): patch_id for patch_id in ids} if names else {}
        for name in names:
            self._read(name, environ[name], patch_of)
        self.defaults = self._switches.get(DEFAULTS)
        self.log_level = log_level_in(environ)
        self.disabled = self._switches.get(DISABLE, False)
        self.strict = self._switches.get(STRICT, False)

    def _read(self, name: str, typed: str, patch_of: Mapping[str, str]) -> None:
        value = _cleaned(typed)
        if not value:
            return
        if name == CHECK:
            if steps_in(value) is None:
                self.problems.append(
                    f"{name} cannot be {typed!r}. It takes a number of steps, up to {MOST_STEPS}."
                )
        elif name == LOG_LEVEL:
            if value not in _LEVEL_WORDS:
                self._refuse(name, typed, list(_LEVELS))
        elif name == REPORT:
            self._read_folder(typed)
        elif name == DEFAULTS and value not in _BOOLEANS:
            self._read_release(typed)
        elif name not in patch_of and name not in SWITCHES:
            hint = nearest(name.upper(), [*VARIABLES, *patch_of])
            self.problems.append(f"{name} is not a trainfix variable; did you mean {hint}?")
        elif name in patch_of and value == FORCE:
            self.patches[patch_of[name]] = True
            self.forced.add(patch_of[name])
        elif value not in _BOOLEANS:
            self._refuse(name, typed, [*_BOOLEANS, FORCE] if name in patch_of else list(_BOOLEANS))
        elif name in patch_of:
            self.patches[patch_of[name]] = _BOOLEANS[value]
        else:
            self._switches[name] = _BOOLEANS[value]

    def _read_release(self, typed: str) -> None:
        from trainfix.core.defaults import listed_releases, release_named

        self.release = release_named(_cleaned(typed))
        if self.release:
            self._switches[DEFAULTS] = True
        elif any(map(str.isdigit, typed)):
            self.problems.append(
                f"{DEFAULTS} cannot be {typed!r}. It takes 1, 0, or a release that this "
                f"trainfix knows: {listed_releases()}."
            )
        else:
            self._refuse(DEFAULTS, typed, [*_BOOLEANS, listed_releases()])

    def _read_folder(self, typed: str) -> None:
        folder, switch = os.path.expanduser(_unquoted(typed)), _BOOLEANS.get(_cleaned(typed))
        if switch:
            self.problems.append(f"{REPORT} cannot be {typed!r}. It takes a folder.")
        elif "://" in folder or (os.path.exists(folder) and not os.path.isdir(folder)):
            self.problems.append(f"{REPORT} cannot be {typed!r}, which is not a local folder.")
        elif switch is None:
            self.report_folder = folder

    def _refuse(self, name: str, typed: str, valid: list[str]) -> None:
        self.problems.append(
            f"{name} cannot be {typed!r}; did you mean {nearest(_cleaned(typed), valid)!r}? "
            f"It takes {', '.join(valid)}."
        )
