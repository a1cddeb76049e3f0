"""What trainfix raises, and how it warns."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable


class TrainfixError(Exception):
    """The base of every error that trainfix raises."""


class UnknownPatchError(TrainfixError, ValueError, KeyError):
    """Code named a patch id that does not exist."""

    def __str__(self) -> str:  # KeyError would quote the message
        return str(self.args[0])


class SettingsError(TrainfixError, ValueError):
    """In strict mode: a TRAINFIX_* variable has an unknown name or value."""


class PatchError(TrainfixError, RuntimeError):
    """In strict mode: a selected patch is `failed` or `unverified`."""


def warn(message: str) -> None:
    import logging

    logging.getLogger("trainfix").warning("trainfix: %s", message)


def nearest(word: str, valid: Iterable[str]) -> str:
    """The valid word that `word` most likely stands for."""
    import difflib

    return max(
        valid,
        key=lambda candidate: difflib.SequenceMatcher(None, word, candidate).ratio(),
        default="",
    )


def describe(error: BaseException) -> str:
    """One line that names an error and its cause."""
    message = " ".join(str(error).split())
    return message if isinstance(error, TrainfixError) else f"{type(error).__name__}: {message}"
