"""One error text of one patch, and how the traceback above a match bears on it."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from trainfix.core.bug import RaisedElsewhere
from trainfix.core.declaration import Patch

# How far above an error its traceback is looked for: other ranks' lines may lie between.
CONTEXT_BYTES = 8192
_LONGEST_PATH = 300
# The end of a frame, as Python, its fault handler, IPython, pytest and rich print one.
_FRAME_END = rb'\.py(?:", line \d|:\d+(?:[,:]? in |: \w*Error|\s*\xe2\x94\x82))'
_ANY_FRAME = re.compile(_FRAME_END)
# Python's own wording, which a slip in anybody's code can produce: it matters who raised it.
_GENERIC = re.compile(
    r"NoneType|'(dict|list|tuple|str|int|float|bool)'|no attribute '[a-z]+'|pop from"
    r"|unsupported operand|recursion depth|referenced before assignment|empty list of Tensors"
)
# These name nothing at all, so without a traceback they mean nothing.
_ANONYMOUS = re.compile(
    r"index out of range|division by zero|to unpack|not (iterable|subscriptable|callable)"
    r"|^\w+Error\b:? ?\d*$|^still in flight"
)
_HEADER = b"Traceback (most recent call last):"
# An exception's message, which pydantic spreads over lines. A warning or an abort has no traceback.
_IN_MESSAGE = re.compile(rb"(?:Error|Exception): [^\n]*(?:\n[^\n]*){0,2}\Z")
_MESSAGE_BYTES = 1000
_REFUSED_CLASS = re.compile(rb"Unsupported global: GLOBAL ([\w.]+)")
_REFUSAL_BYTES = 2048  # torch names the class some lines below the refusal


def frame_pattern(declared: str) -> re.Pattern[bytes]:
    """With either kind of slash in a path."""
    return re.compile(declared.encode().replace(b"/", rb"[/\\]"))


def _ends_in_a_traceback(above: bytes) -> bool:
    """Whether the text above a match holds the whole traceback of its exception."""
    return _HEADER in above and bool(_IN_MESSAGE.search(above[-_MESSAGE_BYTES:]))


def shape_of(text: bytes) -> bytes:
    return text.translate(None, b"0123456789")


def _frame_in(packages: Iterable[str]) -> re.Pattern[bytes]:
    names = b"|".join(re.escape(name.encode()) for name in sorted(packages))
    return re.compile(rb'(?<![\w.-])(?:%b)(?:[/\\][^\s"]*)?' % names + _FRAME_END)


_PASSED_FRAME = _frame_in(["torch", "trainfix"])


class Clue:
    def __init__(self, patch: Patch, error: str, any_loader: re.Pattern[bytes]) -> None:
        """any_loader: the frames of all the callers of `torch.load` that a patch is for."""
        self.patch, self.error, self.text = patch, error, error.encode()
        self.shape = shape_of(self.text)
        self._anonymous = bool(_ANONYMOUS.search(error))
        self._generic = self._anonymous or bool(_GENERIC.search(error))
        # Nearly every traceback passes through torch, so it vouches only for its own patches.
        self._frame = _frame_in({patch.library, *(set(patch.affects.packages) - {"torch"})})
        self._own_frame = _frame_in([patch.library])
        declared, self._any_loader = patch.traceback, any_loader
        self._loader = frame_pattern(declared.loader) if declared.loader else None
        self._route = frame_pattern(declared.through) if declared.through else None
        # torch raises from C, with no frame of its own.
        needs_frame = patch.library != "torch" and not isinstance(error, RaisedElsewhere)
        self._needed = self._route or (self._frame if needs_frame and not self._loader else None)

    def matches(self, text: bytes, start: int) -> Iterator[tuple[int, bool]]:
        """Where the error occurs, and whether it is traced. Repeats that add nothing are passed."""
        at = text.find(self.text, start)
        while at >= 0:
            traced = self._is_traced(text[max(0, at - CONTEXT_BYTES) : at], text, at)
            if traced is not None:
                yield at, traced
            frame = (_ANY_FRAME if self._loader or traced is None else self._frame).search(text, at)
            at = text.find(self.text, frame.end()) if frame else -1

    def distance(self, text: bytes, at: int) -> int:
        """How far above the error the patch's own library last appears in the traceback."""
        above = text[max(0, at - CONTEXT_BYTES) : at]
        on_route = [found.end() for found in self._route.finditer(above)] if self._route else []
        if on_route:  # nearer than any patch that has only its library there
            return len(above) - on_route[-1] - CONTEXT_BYTES
        ends = [frame.end() for frame in self._own_frame.finditer(above)]
        return len(above) - ends[-1] if ends else CONTEXT_BYTES

    def _is_traced(self, above: bytes, text: bytes, at: int) -> bool | None:
        """None where the log shows that this is not the patch's bug."""
        if (
            self._needed
            and not self._needed.search(above)
            and _ends_in_a_traceback(above + self.text)
        ):
            return None
        if not (self._generic or self._loader):
            return bool(self._frame.search(above))
        raiser = self._raiser(above)
        if self._loader:
            refused = _REFUSED_CLASS.search(text, at, at + _REFUSAL_BYTES)
            if refused and not re.match(self.patch.traceback.allows, refused[1].decode()):
                return None
            if self._loader.search(raiser):
                return True
            if raiser and (refused or self._any_loader.search(raiser)):
                return None
        if self._frame.search(raiser):
            return True
        return (
            None
            if self._anonymous or (raiser if self._loader else _ANY_FRAME.search(above))
            else False
        )

    def _raiser(self, above: bytes) -> bytes:
        """The innermost frame outside torch decides: a framework also calls the user's code."""
        for frame in reversed(list(_ANY_FRAME.finditer(above))):
            before = above[max(0, frame.start() - _LONGEST_PATH) : frame.start()]
            location = re.split(rb'[\s"]', before)[-1] + frame.group()
            if self._frame.search(location) or not _PASSED_FRAME.search(location):
                return location + above[frame.end() : frame.end() + _LONGEST_PATH].split(b"\n")[0]
        return b""
