"""Read a Dockerfile's install lines. What its base image holds cannot be seen."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shlex
from typing import Iterator, Mapping

from trainfix.audit.pin import Gap, Include, Item, Pin, in_group, shortened
from trainfix.audit.readers import shell

_BASE_IMAGE = "the base image: pipe `docker run --rm IMAGE pip list` to `trainfix audit -`"
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
_HEREDOC = re.compile(r"<<-?[\"']?([A-Za-z_]\w*)[\"']?")
_LONGEST_VALUE = 10_000  # variables that double each other would fill the memory


def read(text: str, file: str) -> Iterator[Item]:
    variables: dict[str, str] = {}
    stages = {"scratch"}
    installed: set[str] = set()
    copies: list[list[str]] = []
    for number, keyword, arguments in _instructions(text):
        where, arguments = f"{file}:{number}", _expanded(arguments, variables)
        words = [word for word in arguments.split() if not word.startswith("--")]
        if keyword in ("ARG", "ENV"):
            variables.update(_assignments(keyword, arguments))
        elif keyword == "FROM" and words:
            if words[0].lower() not in stages:
                yield Gap(words[0], where, _BASE_IMAGE)
            stages.add(words[-1].lower() if len(words) > 1 else "scratch")
        elif keyword in ("COPY", "ADD") and "--from" not in arguments:
            copies.append([word.strip('[]",') for word in words])
        elif keyword == "RUN":
            copies += _bind_mounts(arguments)
            # Each line may replace what an earlier one installed, so each is a group.
            for item in in_group(shell.read(_script(arguments), where), where):
                if isinstance(item, Include):
                    yield _in_context(item, os.path.dirname(file), copies)
                elif not (isinstance(item, Pin) and _is_kept(item, installed, arguments)):
                    yield item
                if isinstance(item, Pin):
                    installed.add(item.package)


def _is_kept(pin: Pin, installed: set[str], command: str) -> bool:
    """A bare name leaves the version that is there."""
    upgrades = re.search(r"\s(-\w*[UI]|--upgrade|--force-reinstall)\b", command)
    return pin.package in installed and not (pin.specifier or pin.source or pin.extras or upgrades)


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    escape = "`" if re.match(r"#\s*escape\s*=\s*`", text) else "\\"
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((number, line) for number, line in stripped if line and not line.startswith("#"))
    for number, line in lines:
        parts = [line]
        while parts[-1].endswith(escape):
            parts[-1:] = [parts[-1][:-1], next(lines, (0, ""))[1]]
        keyword, *rest = " ".join(parts).split(None, 1) or [""]
        arguments = "".join(rest)
        for end in _HEREDOC.findall(arguments):
            body = itertools.takewhile(end.__ne__, (text for _, text in lines))
            arguments = "\n".join([_HEREDOC.sub("", arguments, count=1), *body])
        yield number, keyword.upper(), arguments


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        known = variables.get(found[1] or found[2])
        return known or next(value for value in (found[3], known, found[0]) if value is not None)

    return _VARIABLE.sub(value, text)


def _assignments(keyword: str, arguments: str) -> dict[str, str]:
    try:
        words = shlex.split(arguments[:_LONGEST_VALUE])
    except ValueError:  # a use of it is then named as unresolved
        return {}
    if keyword == "ENV" and words and "=" not in words[0]:
        return {words[0]: " ".join(words[1:])}
    return {name: value for name, is_set, value in (w.partition("=") for w in words) if is_set}


def _script(arguments: str) -> str:
    script = re.sub(r"^(--\S+\s+)*", "", arguments)
    if script.startswith("["):
        with contextlib.suppress(ValueError, TypeError):  # otherwise it is the shell's `[`
            return " ".join(map(shlex.quote, json.loads(script)))
    return script


def _bind_mounts(arguments: str) -> Iterator[list[str]]:
    for mount in re.findall(r"--mount=(\S+)", arguments):
        fields = dict(re.findall(r"(\w+)=([^,]*)", mount))
        target = fields.get("target") or fields.get("dst") or fields.get("destination")
        if target and fields.get("type", "bind") == "bind" and "from" not in fields:
            yield [fields.get("source") or fields.get("src") or ".", target]


def _in_context(include: Include, folder: str, copies: list[list[str]]) -> Item:
    """Its path is the image's. The COPY lines lead to it from the build's context."""
    name, candidates = os.path.basename(include.path), []
    for *sources, target in filter(None, reversed(copies)):
        for source in sources:
            if name in (os.path.basename(source), os.path.basename(target)):
                candidates.append(source)
            elif include.path.startswith(target):
                candidates.append(os.path.join(source, include.path[len(target) :].lstrip("/")))
    is_below = not os.path.relpath(folder or ".").startswith("..")
    contexts = [folder, "."] if is_below else [folder]  # as in `docker build -f docker/file .`
    for context, path in itertools.product(contexts, (*candidates, include.path)):
        found = os.path.join(context, path)
        if not os.path.isabs(path) and os.path.isfile(found):
            return include._replace(path=path if context == folder else os.path.abspath(found))
    return Gap(
        shortened(include.path), include.where, "not found beside the Dockerfile: audit it too"
    )
