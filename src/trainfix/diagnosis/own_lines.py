"""The lines that trainfix itself writes to a job's log."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

CORRECTED, FAILED, UNVERIFIED = "corrected", "failed", "unverified"
_KINDS = {
    b"triggered:": CORRECTED,
    b"is failed:": FAILED,
    b"is unverified:": UNVERIFIED,
}
_MARK = re.compile(rb"trainfix(?:: |\.[\w.]*Error: )([^\r\n]{0,2000})")
# Strict mode joins several in one error.
_OF_A_PATCH = re.compile(rb"(?:^|; )([\w-]+) (%b)" % b"|".join(_KINDS))
# "a corrected this run", or "a (by 30% of the rows), b and c corrected this run".
_NAMED = rb"([\w-]+)(?: \(by [^()]*\))?"
_CORRECTIONS = re.compile(rb"(?:%b(?:, | and ))*%b corrected this run" % (_NAMED, _NAMED))
_ONE_OF_THEM = re.compile(rb"(?:^|, | and )%b" % _NAMED)
ON = "None: trainfix was on in this run."
_ADVICE = {
    rb"version \S+ is on": ON,
    rb"apply\(\) came after": "Call apply() before that, or use `trainfix run -- COMMAND`.",
    rb"TRAINFIX_\w+ (is not a trainfix variable|cannot be)": "Correct it: it had no effect.",
    rb".{0,500}? was saved under other result-changing patches": (
        "To resume under the same ones, set TRAINFIX_DEFAULTS and the patches' variables as "
        "they were. The record beside the checkpoint lists them."
    ),
    rb"this run keeps .{0,200}? as its checkpoint was written": (
        "None: the run goes on as it began. A new run has the patches that you selected."
    ),
    rb"this run met the bugs? of (a patch that is|patches that are) off": (
        "Turn on what it names: `trainfix explain ID` gives the variable."
    ),
    rb"[\w-]+ leaves this run short": "Make your schedule for the steps that it gives.",
    rb".{0,500}? holds no state of its sampler": "None: only the rest of that epoch is affected.",
    rb"cannot (write|compare) ": "The job went on without that record. Remove the cause it gives.",
    rb"[\w-]+ came too late": "Call apply() before the first backward pass.",
    rb"[\w-]+ cannot tell whether your loss": (
        "Set `trainer.loss_is_scaled_for_ga`, and test the result with `trainfix check -- COMMAND`."
    ),
    rb"[\w-]+ cannot count a step's labels": "Set `dataloader_num_workers=1`.",
    rb"Trainer's loop was replaced": "Run `trainfix check -- COMMAND`, which tests that loop.",
    rb"[\w-]+ could not undo": "Start a new process to run without that patch.",
    rb"ZeRO-3 skipped a layer": "See that every rank skips the same layers.",
    rb".{0,500}? holds no optimizer state": "None: the optimizer began afresh.",
    rb"the entry point \S+ is ignored": "Uninstall that plugin, or give its patch another id.",
    rb"PYTHON_TRAINFIX_VARIABLES\w* is damaged": "Unset it, and check .deepspeed_env.",
}
_UNKNOWN_PATCH = "This trainfix has no such patch: it is a plugin's, or another release's."


class Said(NamedTuple):
    start: int
    end: int
    words: str
    patch_id: str
    kind: str
    advice: str  # for a line about no known patch


def found_in(text: bytes) -> Iterator[Said]:
    for line in _MARK.finditer(text):
        message, start = line.group(1), line.start(1)
        corrections = _CORRECTIONS.match(message)
        for found in _ONE_OF_THEM.finditer(corrections[0] if corrections else b""):
            name, span = found[1].decode(), (start + found.start(1), start + found.end())
            yield Said(*span, f"{name} corrected this run", name, CORRECTED, _UNKNOWN_PATCH)
        for found in _OF_A_PATCH.finditer(message):
            words = b" ".join(found.groups()).decode().rstrip(":")
            span = start + found.start(1), start + found.end()
            yield Said(*span, words, found[1].decode(), _KINDS[found[2]], _UNKNOWN_PATCH)
        for pattern, advice in _ADVICE.items():
            other = re.match(pattern, message)
            if other:
                yield Said(start, start + other.end(), other[0].decode(), "", "", advice)
