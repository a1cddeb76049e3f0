"""The TRAINFIX_* environment variables, read as people type them."""

from __future__ import annotations

from trainfix.core.errors import nearest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable, Mapping

PREFIX = "TRAINFIX_"
DEFAULTS, DISABLE, STRICT = "TRAINFIX_DEFAULTS", "TRAINFIX_DISABLE", "TRAINFIX_STRICT"
PLUGINS = "TRAINFIX_PLUGINS"
SWITCHES = (DEFAULTS, DISABLE, PLUGINS, STRICT)
CHECK, DEFAULT_STEPS, MOST_STEPS = "TRAINFIX_CHECK", 10, 1000
FORCE = "force"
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


def _cleaned(typed: str) -> str:
    return typed.strip(" \t\r\n'\"").lower()


class Settings:
    """What the variables ask for. One that cannot be read is ignored and put in `problems`."""

    def __init__(self, environ: Mapping[str, str], ids: Iterable[str]) -> None:
        self.patches: dict[str, bool] = {}
        self.forced: set[str] = set()
        self.problems: list[str] = []
        self._switches: dict[str, bool] = {}
        names = sorted(name for name in environ if name.upper().startswith(PREFIX))
        patch_of = {variable(patch_id): patch_id for patch_id in ids} if names else {}
        for name in names:
            self._read(name, environ[name], patch_of)
        self.defaults = self._switches.get(DEFAULTS)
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
        elif name not in patch_of and name not in SWITCHES:
            hint = nearest(name.upper(), [*SWITCHES, CHECK, *patch_of])
            self.problems.append(f"{name} is not a trainfix variable; did you mean {hint}?")
        elif name in patch_of and value == FORCE:
            self.patches[patch_of[name]] = True
            self.forced.add(patch_of[name])
        elif value not in _BOOLEANS:
            valid = [*_BOOLEANS, FORCE] if name in patch_of else list(_BOOLEANS)
            self.problems.append(
                f"{name} cannot be {typed!r}; did you mean {nearest(value, valid)!r}? "
                f"It takes {', '.join(valid)}."
            )
        elif name in patch_of:
            self.patches[patch_of[name]] = _BOOLEANS[value]
        else:
            self._switches[name] = _BOOLEANS[value]
