"""Read one of conda's package specifications, or one of its package URLs."""

from __future__ import annotations

import re

from trainfix.audit.pin import Pin, unreadable

_SPEC = re.compile(r"(?:\S+::)?(\w[\w.-]*)\s*(.*)")
_URL = re.compile(r".*/([^/]+)-([^/-]+)-[^/-]+\.(?:conda|tar\.bz2)(?:#.*)?")
_CLAUSE = re.compile(r"(==|!=|~=|>=|<=|>|<|=|)((?:[*\d]|v\d|(?<=[=<>])\w)[\w.+!*]*)")


def read(text: str, where: str) -> Pin:
    pin = parse(text.strip(), where)
    if pin is None:
        raise unreadable(where, text, "a conda package")
    return pin


def parse(text: str, where: str) -> Pin | None:
    """Such as `pytorch=2.1.0=cpu_0`, `conda-forge::numpy >=1.20,<2` or `deepspeed 0.15.*`."""
    url = _URL.fullmatch(text)
    if url:
        return Pin(url.group(1), f"=={url.group(2)}", where)
    spec = _SPEC.fullmatch(text)
    if spec is None:
        return None
    name, rest = spec.groups()
    bracketed = re.search(r"\[.*?version=(['\"]?)(.*?)\1(?:,\s*\w+=|\])", rest)
    rest = bracketed.group(2) if bracketed else rest.partition("[")[0]
    rest = re.sub(r"\s*([<>=,|])\s*", r"\1", re.sub(r"[()]", "", rest).strip())
    versions, *build = re.split(r"\s+|(?<=[\w*])=", rest)
    if len(build) > 1:  # such as two packages, which YAML joins if the second lacks its dash
        return None
    if not versions or "|" in versions:  # a specifier cannot say "or"
        return Pin(name, "", where)
    clauses = [_CLAUSE.fullmatch(clause) for clause in versions.split(",")]
    if not all(clauses):
        return None
    parts = (
        _specifier(clause.group(1), clause.group(2), bool(build)) for clause in clauses if clause
    )
    return Pin(name, ",".join(filter(None, parts)), where)


def _specifier(operator: str, version: str, has_build: bool) -> str:
    number = version.partition("*")[0].rstrip(".")
    if not number:
        return ""
    if operator not in ("", "=", "==", "!="):
        return operator + number
    # To conda, =2.1 is any 2.1.x. =2.1.0 and 2.1.0.* are in practice one release.
    is_open = "*" in version or (operator in ("", "=") and not has_build)
    wildcard = ".*" if is_open and re.fullmatch(r"\d+(\.\d+)?", number) else ""
    return ("!=" if operator == "!=" else "==") + number + wildcard
