"""Read one requirement, in any form that pip installs or freezes."""

from __future__ import annotations

import re
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement

from trainfix.audit import conda_spec
from trainfix.audit.pin import Pin, unreadable

_NAME = r"[A-Za-z0-9][\w.-]*"
# Most lines are these. Old images also freeze versions that `packaging` now refuses: 0.23ubuntu1.
_FROZEN = re.compile(rf"({_NAME})(===?\d[\w.+!~-]*)")
NAMED_URL = re.compile(rf"({_NAME})\s*(?:\[([^\]]*)\])?\s*@\s*(\S.*)")
_LOCATION = re.compile(r"[a-z][\w+.-]*://|git\+|file:|[./~\\$]|[A-Za-z]:[\\/]|[\w.-]+[/\\]")
_ARCHIVE = re.compile(r"(.+?)(?:-(\d[^-]*)(?:-.*)?)?\.(?:whl|tar\.gz|tar\.bz2|tgz|zip)")
_TAG = re.compile(r"(?:@|/)v?(\d+(?:\.\d+)+)(?:\.tar\.gz|\.zip)?$")
_REPOSITORY = re.compile(r"([^/\\]+?)(?:\.git)?(?:@.*|/(?:archive|tarball|zipball)/.*|[/\\]*)$")


def parse(text: str, where: str) -> Pin:
    frozen = _FROZEN.fullmatch(text)
    if frozen:
        return Pin(frozen.group(1), frozen.group(2), where)
    named = NAMED_URL.fullmatch(text)
    if named:
        return located(named.group(3), where, named.group(1))._replace(extras=_extras(named[2]))
    if _LOCATION.match(text) or _ARCHIVE.fullmatch(text):
        return located(text, where)
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        pin = conda_spec.parse(text, where) if re.match(r"(\S+::)?[\w.-]+=\d", text) else None
        if pin is None:
            raise unreadable(where, text, "a requirement") from None
        return pin
    marker, extras = str(parsed.marker or ""), tuple(sorted(parsed.extras))
    return Pin(parsed.name, str(parsed.specifier), where, marker, extras=extras)


def _extras(listed: str | None) -> tuple[str, ...]:
    return tuple(re.findall(_NAME, listed or ""))


def located(text: str, where: str, name: str = "") -> Pin:
    """A URL or a path. A wheel's or an sdist's file name gives its version; a git tag hints."""
    location, _, marker = (part.strip() for part in text.partition(";"))
    bracketed = re.search(r"\[([^\]]*)\](&.*)?$", location)
    extras = _extras(bracketed.group(1) if bracketed else "")
    address, _, fragment = unquote(location).partition("#")
    address = re.sub(r"\?.*|\[[^\]]*\]$", "", address)
    address = re.sub(
        r"(?<=://)[^/]*@|(?<=^git\+)[^/]*@", "", address
    )  # a user name, and often a token
    egg = re.search(rf"egg=({_NAME})", fragment)
    name = name or (re.sub(r"-(\d.*|dev)$", "", egg.group(1)) if egg else "")
    archive = _ARCHIVE.fullmatch(re.split(r"[/\\]", address)[-1])
    if archive and archive.group(2) and "/archive/" not in address:
        return Pin(name or archive.group(1), f"=={archive.group(2)}", where, marker, extras=extras)
    repository, tag = _REPOSITORY.search(address), _TAG.search(address)
    name = name or (repository.group(1) if repository else address)
    return Pin(
        name, f"=={tag.group(1)}" if tag else "", where, marker, source=address, extras=extras
    )
