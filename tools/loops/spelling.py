"""Words such as `stage=2` and `offload=yes`, in which jobs and arguments are spelt."""

from __future__ import annotations

from typing import Any, Iterable, Mapping


class SpellingError(ValueError):
    pass


def spell(value: object) -> str:
    return {"True": "yes", "False": "no"}.get(str(value), str(value))


def read(words: list[str], choices: Mapping[str, Iterable[Any]], owner: str) -> dict[str, Any]:
    found = {}
    for name, _, text in (word.partition("=") for word in words):
        if name not in choices:
            raise SpellingError(f"{owner} has no {name!r}; it has {', '.join(choices) or 'none'}")
        values = {spell(value): value for value in choices[name]}
        if text not in values:
            raise SpellingError(f"{name} cannot be {text!r}; it can be {', '.join(values)}")
        found[name] = values[text]
    return found
