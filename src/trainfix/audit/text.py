"""A file's text, without what saving or pasting it has added."""

from __future__ import annotations

import json
import re

from trainfix.inputs import InputError, label, opened

MAX_MEGABYTES = 50
_ARCHIVES = {b"PK\x03\x04": "a zip file", b"\x1f\x8b": "a gzip file"}
# Pasting from a web page or joining saved files leaves these behind.
_STRAYS = str.maketrans({"\ufeff": "", "\u200b": "", "\x1a": "", "\xa0": " ", "\u202f": " "})
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
# What installers print beside a listing, and a shell's prompt.
_CHATTER = re.compile(
    r"^(?:(?:WARNING|DEPRECATION):|\[notice\]|You (?:are using|should consider)|Using Python "
    r"|List of packages in environment:|(?:\([\w.-]+\) )?"
    r"(?:[\w.-]+@[\w.-]+:\S*[$#]|\[[\w.-]+@[^\]\n]+\][$#]|\$)(?: |$)).*",
    re.MULTILINE,
)
_BANNER = re.compile(r"^[ \t]*={5,}[ \t]*\n[ \t]*== .* ==[ \t]*$", re.MULTILINE)
_HEADED_LISTING = (
    r"\[[ \t]*(?:\{|$)|\{[ \t]*(?:\"|$)|(?:Package|Name|# Name(?=.*Build))[ \t]+Version\b"
)
_BARE_LISTING = r"\w[\w.-]*(?:==|[ \t]+\d+\.| @ )|-e |# Editable "
_LISTING = re.compile(rf"^[ \t]*(?:({_HEADED_LISTING})|{_BARE_LISTING})", re.MULTILINE)


def read(path: str) -> str:
    limit = MAX_MEGABYTES * 1_000_000
    with opened(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{label(path)} is over {MAX_MEGABYTES} MB, too large for a list of pins")
    for magic, archive in _ARCHIVES.items():
        if data.startswith(magic):
            raise InputError(f"{label(path)} is {archive}: give audit a text file from inside it")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{label(path)} is not a text file")
    text = text if text.isascii() and "\x1a" not in text else text.translate(_STRAYS)
    return _FENCE.sub("", re.sub(r"\r{1,3}\n|\r", "\n", _COLOUR.sub("", text)))


def without_chatter(text: str) -> str:
    """A command's output alone. What is removed leaves empty lines, so line numbers hold."""
    text = _CHATTER.sub("", text)
    listing = _LISTING.search(text)
    if listing and (listing.group(1) or _BANNER.search(text, 0, listing.start())):
        return "\n" * text.count("\n", 0, listing.start()) + text[listing.start() :]
    return text
