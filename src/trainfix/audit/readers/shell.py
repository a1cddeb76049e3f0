"""Read the install commands of a shell script, such as a Dockerfile's RUN."""

from __future__ import annotations

import os
import re
import shlex
from typing import Iterator, Sequence

from trainfix.audit import conda_spec
from trainfix.audit.pin import Gap, Include, Item, shortened
from trainfix.audit.readers import requirements_txt
from trainfix.inputs import InputError

_PIP = re.compile(r"(-m)?pip[\d.]*|\$\{?PIP\w*\}?")
_CONDA = re.compile(r"conda|mamba|micromamba")
_OTHER_INSTALLER = re.compile(
    r"\b(uv (sync|add)|(poetry|pdm|pipenv|pixi|pipx) (install|sync|add)|pip[ -]sync"
    r"|setup\.py (install|develop)|make\b.* install)\b|\S\.sh\b|\$\{?\w*INSTALL"
    r"|^(sudo )?(ba)?sh( -\S*)*$|\bxargs\b.* install\b|\bpython3-(torch|tensorboardx)\b"
)
_FILE_OPTIONS = {"-r": False, "--requirement": False, "--requirements": False}
_FILE_OPTIONS.update({"-c": True, "--constraint": True, "--constraints": True})
_PIP_VALUES = re.compile(
    r"-[ifCtp]|--(.*-(url|dir|host|binary|strategy|settings?|options?|version|platform|backend)"
    r"|find-links|target|prefix|root|src|platform|python|proxy|retries|timeout|cert|log|index|abi"
    r"|default-timeout|progress-bar|root-user-action|use-feature|use-deprecated|link-mode"
    r"|exists-action|implementation|report|prerelease|resolution|exclude-newer|extra|resume-retries)"
)
_SWITCHES = ("--no-cache-dir", "--prefer-binary")
_CONDA_VALUES = re.compile(r"-[cnpr]|--(channel|name|prefix|root-prefix|solver)")


def read(script: str, where: str) -> Iterator[Item]:
    for line in script.replace("\\\n", " ").split("\n"):
        try:
            commands = list(_commands(line))
        except ValueError as error:
            yield Gap(shortened(line), where, f"cannot be split into words: {error}")
            continue
        for words in commands:
            yield from _command(words, where)


def _commands(line: str) -> Iterator[list[str]]:
    line = re.sub(r"\$\([^()]*\)|`[^`]*`", "$COMMAND", line)
    lexer = shlex.shlex(re.sub(r"(?<=\s)\d(?=>)", "", line), posix=True, punctuation_chars=True)
    lexer.commenters = ""
    # Before Python 3.8, whitespace_split turns punctuation_chars off.
    lexer.wordchars += "!#$%+,:@[]^{}"
    words: list[str] = []
    for word in lexer:
        if word.startswith("#"):
            break
        if not word or word.strip("();<>|&"):
            words.append(word)
        elif "<" in word or ">" in word:  # even in an unquoted torch>=2
            next(lexer, None)
        else:
            yield words
            words = []
    yield words


def _command(words: Sequence[str], where: str) -> Iterator[Item]:
    if words[:1] in (["echo"], ["printf"], ["chmod"], ["rm"], ["wget"], ["curl"]):
        return
    for at, program in enumerate(map(os.path.basename, words)):
        rest = words[at + 1 :]
        if program in ("sh", "bash") and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[-2]):
            yield from read(rest[-1], where)
            return
        is_conda = bool(_CONDA.fullmatch(program)) and "run" not in rest[:1]
        verbs = ("install", "create", "update") if is_conda else ("install",)
        verb = next((word for word in rest if word in verbs), None)
        if verb and (is_conda or _PIP.fullmatch(program)):
            yield from _arguments(rest[rest.index(verb) + 1 :], is_conda, where)
            if "xargs" not in words:
                return
            break
    if _OTHER_INSTALLER.search(" ".join(words)):
        yield Gap(shortened(" ".join(words)), where, "audit cannot see what this installs")


def _arguments(arguments: Sequence[str], is_conda: bool, where: str) -> Iterator[Item]:
    words = iter(filter(None, arguments))
    for word in words:
        option, _, value = word.partition("=")
        if re.fullmatch(r"-[rc][\w./]*[./][\w./-]+", word):
            option, value = word[:2], word[2:]
        elif re.fullmatch(r"-[qU]+r", word):
            option = "-r"
        if not word.startswith("-"):
            yield from _package(word, is_conda, where)
        elif is_conda and option in ("-f", "--file"):
            yield Include(value or next(words, ""), False, where)
        elif not is_conda and option in _FILE_OPTIONS:
            yield Include(value or next(words, ""), _FILE_OPTIONS[option], where)
        elif not is_conda and option == "--group":
            yield Gap(value or next(words, word), where, "a dependency group: audit pyproject.toml")
        elif not is_conda and option in ("-e", "--editable"):
            yield from requirements_txt.read_line(f"-e {value or next(words, '.')}", where)
        elif (_CONDA_VALUES if is_conda else _PIP_VALUES).fullmatch(word) and word not in _SWITCHES:
            next(words, None)


def _package(word: str, is_conda: bool, where: str) -> Iterator[Item]:
    if "$" in word and "://" not in word:
        yield from requirements_txt.unresolved(word, where, "its value is set outside this file")
        return
    try:
        yield from (
            [conda_spec.read(word, where)] if is_conda else requirements_txt.read_line(word, where)
        )
    except InputError:
        yield Gap(shortened(word), where, "it is not a requirement")
